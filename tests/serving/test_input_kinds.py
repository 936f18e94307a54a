"""A new kind of input takes one file, `tests/support/words_kind.py`, and one line of registration."""

import numpy as np
import polars as pl
import pytest

from adloom.features.settings import INPUT_KINDS, InputKind
from adloom.infra.errors import UsageError
from adloom.serving.offline.batch import score_files

WORDS = InputKind(key="words", form="list", module="words_kind")
ROWS = [
    {"title": "Free SHOES!", "ad": 0},
    {"title": "shoes, free", "ad": 0},
    {"title": "Old shoes", "ad": 0},
    {"title": "Old shoes", "ad": 1},
    {"title": None, "ad": 1},
]


@pytest.fixture(scope="module")
def shipped(new_folder):
    """A model whose clicks depend on the word "free" in a row's title, and on the words of a view's feature."""
    random = np.random.default_rng(0)
    titles = pl.Series(random.choice(["Free shoes", "Hats, free!", "Old shoes", "New hats"], 1500))
    ads = random.integers(2, size=1500)
    rate = 0.1 + 0.5 * titles.str.contains("(?i)free").to_numpy() + 0.3 * ads
    folder = new_folder()
    folder.write("ads.csv", "ad,slogan\n0,Just walk\n1,Run fast\n")
    folder.model(
        pl.DataFrame({"title": titles, "ad": ads, "y": random.random(1500) < rate}),
        source="rows.csv",
        top={"features": {"ads": {"source": "ads.csv", "entity": "ad", "words": ["slogan"]}}},
        numeric=[],
        words=["title"],
        features=["ads"],
        train={"epochs": 4, "l2": 0, "learning_rate": 0.02, "refit": False, "optimizer": "adam"},
        model={"hidden": [8], "dim": 4},
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(INPUT_KINDS, "words", WORDS)
        assert folder.ship().outcome == "promoted"
        yield folder
        folder.close()


def test_a_new_kind_is_learnt_and_scores_alike_by_file_frame_and_request(shipped):
    model, frame = shipped.load(), pl.DataFrame(ROWS)
    from_frame = model.predict(frame)
    free, respelled, old, other_slogan, _ = from_frame
    assert free == pytest.approx(respelled, abs=1e-6) and free > old + 0.2 and other_slogan > old + 0.1
    from_file = pl.concat(score_files(model, str(shipped.write("new.csv", frame))))["score"]
    assert from_file.to_list() == pytest.approx(from_frame, abs=1e-6)
    answer = shipped.serve().post("/v1/models/m/predict", json={"rows": ROWS})
    assert answer.json()["scores"] == pytest.approx(from_frame, abs=1e-5)


def test_the_endpoints_describe_and_check_a_new_kind(shipped):
    client = shipped.serve()
    assert client.get("/v1/models/m").json()["inputs"]["title"] == {"kind": "words", "required": True}
    assert "string" in client.get("/openapi.json").json()["components"]["schemas"]["words"]["type"]
    assert client.post("/v1/features/ads", json={"keys": [1]}).json() == {"rows": [{"slogan": ["run", "fast"]}]}
    refused = client.post("/v1/models/m/predict", json={"rows": [{"title": {"a": 1}, "ad": 0}]})
    assert refused.status_code == 422 and refused.json()["error"].endswith("must be text or a list of words.")


def test_the_key_of_a_kind_is_checked_like_any_other(folder, monkeypatch):
    monkeypatch.setitem(INPUT_KINDS, "words", WORDS)
    for inputs, message in (({"word": ["x"]}, 'Did you mean "words"'), ({"words": ["x"]}, "listed twice")):
        with pytest.raises(UsageError, match=message):
            folder.model("x,y\n", source="rows.csv", **inputs).project  # noqa: B018
