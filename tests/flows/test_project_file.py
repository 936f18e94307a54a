import pytest

from adloom.flows.project.file import load_project
from adloom.infra.errors import UsageError

MODEL = "models:\n  m:\n    source: a.csv\n    label: y\n    numeric: [x]\n"
VIEW = "features:\n  v: {source: v.csv, entity: id, timestamp: t, numeric: [age]}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MODEL + "    categorial: [c]", 'models.m: unknown key "categorial". Did you mean "categorical"?'),
        (MODEL + "    train: {epoch: 3}", 'models.m.train: unknown key "epoch". Did you mean "epochs"?'),
        (MODEL + "    train: {epochs: 0}", "epochs is 0"),
        (MODEL + "    gate: {margin: big}", "models.m.gate.margin"),
        (MODEL + "    model: {backbone: mlfm}", "a click model takes one of"),
        (MODEL + "    categorical: [y]", '"y" is the label'),
        (MODEL + "    split: {holdout: 0.7}", "not a share"),
        (MODEL + "    schedule: 61 * * * *", "not a cron schedule"),
        (MODEL + "    label: z", 'line 6: "label" appears twice'),
        (MODEL + "   oops: 1", "line 6"),
        (MODEL + "    features: [vv]\n" + VIEW, 'Did you mean "v"?'),
        (MODEL + "    features: [v]\n" + VIEW, "would train on the future"),
        (MODEL + "    features: [v]\n    timestamp: t\n    categorical: [age]\n" + VIEW, '"age" is both'),
        (VIEW.replace("timestamp: t", "timestamp: t, ttl: 30"), "not a duration"),
        ("models: {m: {label: y, numeric: [x]}}", "models.m.source: this key is required"),
        ("- a list", "valid dictionary"),
        ("a: " + "[" * 5000, "not YAML"),
    ],
)
def test_a_wrong_project_file_is_explained(folder, text, message):
    folder.write("adloom.yaml", text)
    with pytest.raises(UsageError) as error:
        load_project(folder.root)
    assert message in str(error.value)


def test_names_that_yaml_would_reinterpret_stay_text(folder):
    folder.write("adloom.yaml", MODEL + "    categorical: [no, 007, 1.10]\n    classes: {positive: yes, negative: off}")
    model = folder.project.settings.models["m"]
    assert (model.categorical, model.classes.positive) == (("no", "007", "1.10"), ("yes",))


def test_set_reaches_any_key_and_spares_models_that_share_a_section(folder):
    folder.write("adloom.yaml", MODEL.replace("m:", "m: &shared") + "  n: *shared\n")
    overrides = ["train.learning_rate=1e-2", "model.hidden=[8, 4]", "source.separator=;", "gate="]
    m, n = load_project(folder.root, "m", overrides).settings.models.values()
    assert (m.train.learning_rate, m.model.hidden, m.source.path, m.source.separator) == (0.01, (8, 4), "a.csv", ";")
    assert n == folder.project.settings.models["m"]
    with pytest.raises(UsageError, match='Did you mean "seed"'):
        load_project(folder.root, "m", ["train.sed=2"])
