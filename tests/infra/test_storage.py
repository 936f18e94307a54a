import numpy as np
import pytest

from adloom.infra.errors import AdloomError
from adloom.infra.storage import staged


def test_a_bundle_goes_to_s3_and_scores_from_there(folder, clicks, s3, monkeypatch):
    monkeypatch.setenv("ADLOOM_ARTIFACTS", "s3://ads/team")
    folder.model(clicks()).train()
    keys = [item["Key"] for item in s3.list_objects_v2(Bucket="ads")["Contents"]]
    assert len(keys) == 3 and all(key.startswith("team/bundles/m/") for key in keys)
    assert not (folder.root / ".adloom" / "artifacts").exists()
    assert np.corrcoef(folder.load().predict(clicks(seed=1)), clicks(seed=1)["y"])[0, 1] > 0.4


def test_a_version_is_not_registered_if_its_bundle_cannot_be_stored(folder, clicks, s3, monkeypatch):
    monkeypatch.setenv("ADLOOM_ARTIFACTS", "s3://no-such-bucket")
    with pytest.raises(AdloomError, match="no-such-bucket"):
        folder.model(clicks()).train()
    assert folder.registry.versions("m") == []
    assert folder.registry.runs("m", 1)[0].outcome == "failed"


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (target := tmp_path / "scores.csv").write_text("old")
    with pytest.raises(ZeroDivisionError), staged(target) as draft:
        draft.write_text("new")
        _ = 1 / 0
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
