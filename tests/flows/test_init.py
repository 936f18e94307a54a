import numpy as np
import polars as pl
import pytest

from adloom.flows.scaffold.inspection import InitOptions, draft_model
from adloom.flows.scaffold.writing import add_model
from adloom.infra.errors import DataRefused, UsageError


def init(folder, file, **options):
    draft = draft_model(InitOptions(str(file), **options))
    add_model(str(folder.root), draft)
    return folder.project.settings.models[draft.name], draft


@pytest.mark.parametrize(
    ("positive", "negative"), [("yes", "no"), ("True", "False"), ("1", "-1"), ("1.0", "0.0"), (">50K", "<=50K")]
)
@pytest.mark.parametrize("positives_are_common", [False, True])
def test_the_right_class_is_positive_and_is_written_down(folder, clicks, positive, negative, positives_are_common):
    chosen = (pl.col("y") == 1) ^ positives_are_common
    rows = clicks(200).with_columns(y=pl.when(chosen).then(pl.lit(positive)).otherwise(pl.lit(negative)))
    model, _ = init(folder, folder.write("a.csv", rows), label="y")
    assert model.classes.positive == (positive.lower().removesuffix(".0").replace("k", "K"),)


def test_a_third_label_value_is_refused_with_its_count_and_first_line(folder):
    with pytest.raises(DataRefused, match=r'line 4: column "y" holds "2".*1 rows have a third value'):
        init(folder, folder.write("a.csv", "x,y\n1,0\n2,1\n3,2\n4,0\n5,1\n"))


def test_each_column_gets_its_kind_and_ids_and_leaks_are_left_out_by_name(folder, clicks):
    row = pl.int_range(pl.len())
    rows = clicks(2000).with_columns(
        user_id=row % 50,
        zone=(row % 9).cast(pl.String).str.zfill(3),
        tags=pl.col("c") + "|all",
        serial=row,
        token=row.cast(pl.String) + "k",
        paid=pl.col("y") * (1 + pl.col("noise")),
        blank=None,
        same=1,
    )
    model, draft = init(folder, folder.write("a.csv", rows.write_csv(separator=";")), drop=("noise",))
    assert (model.numeric, model.categorical, model.lists) == (("x",), ("c", "user_id", "zone"), ("tags",))
    assert (model.source.separator, model.timestamp.column, folder.project.settings.now) == (";", "t", "data")
    assert set(draft.left_out) == {"noise", "serial", "token", "paid", "blank", "same"}
    assert "# Left out (gives the label away" in (folder.root / "adloom.yaml").read_text()


@pytest.mark.parametrize("tail", ["", "# the end", "now: clock\n"])
def test_a_second_model_joins_the_file_and_every_line_stays(folder, clicks, tail):
    text = f"# mine\nmodels:\n    first:  # four spaces\n        {{source: a.csv, label: y, numeric: [x]}}\n{tail}"
    folder.write("adloom.yaml", text)
    init(folder, folder.write("a.csv", clicks(200)))
    assert list(folder.project.settings.models) == ["first", "ctr"]
    assert set(text.splitlines()) <= set((folder.root / "adloom.yaml").read_text().splitlines())
    with pytest.raises(UsageError, match="already"):
        init(folder, folder.root / "a.csv")


def test_odd_column_names_stay_text(folder, clicks):
    names = {"x": "bid: $ #1", "c": "^no", "noise": "null"}
    init(folder, folder.write("a.csv", clicks(300).rename(names | {"t": "*"})), name="m")
    assert set(folder.project.settings.models["m"].names) == set(names.values())
    assert np.isfinite(folder.train("train.epochs=1").metrics["auc"])


@pytest.mark.parametrize(
    ("above", "time", "price"),
    [
        ("Report;;\n\n", "2026-01-{:02} 10:00", "{},5"),
        ("sep=;\n", "{}/01/2026 10:00", "{}.5"),
        ("", "01/{}/2026 10:00 AM", "0{}.50"),
        ("# exported today\n", "{} Jan 2026 10:00:00", "{},50"),
    ],
)
def test_a_spreadsheets_export_reads_like_a_clean_file(folder, above, time, price):
    rows = "".join(f"{time.format(day)};{price.format(day)};{day % 2}\n" for day in range(10, 20))
    init(folder, folder.write("a.csv", f"{above}t;price;y\n{rows} \n;;\n"), name="m")
    found = folder.rows().select(pl.col("_adloom_time").dt.strftime("%m-%d %H"), "price").rows()
    assert found == [(f"01-{day} 10", day + 0.5) for day in range(10, 20)]


@pytest.mark.parametrize(
    ("values", "words"), [(("1,234", "5,678"), "decimals or thousands"), (("0.4 USD", "1.5 USD"), "a unit")]
)
def test_numbers_whose_meaning_is_not_certain_are_refused(folder, values, words):
    with pytest.raises(DataRefused, match=words):
        init(folder, folder.write("a.csv", "x;y\n{};0\n{};1\n".format(*values)))


@pytest.mark.parametrize("spelling", ["1 234,5", "1.234,5", "1,234.5"])
def test_thousands_may_be_grouped(folder, spelling):
    init(folder, folder.write("a.csv", f"x;y\n{spelling};0\n7;1\n"), name="m")
    assert folder.rows()["x"].to_list() == [1234.5, 7]


def test_a_date_that_reads_two_ways_is_never_guessed(folder):
    _, draft = init(folder, folder.write("a.csv", "t,x,y\n01/02/2026,1.5,0\n03/02/2026,2.5,1\n"))
    assert draft.timestamp is None and "%d/%m/%Y or %m/%d/%Y" in draft.left_out["t"]


@pytest.mark.parametrize(("form", "first", "step"), [("excel", 46023.5, 1 / 24), ("epoch_s", 1767268800, 3600)])
def test_a_time_that_was_saved_as_a_number_is_read_as_a_time_and_not_as_an_input(folder, clicks, form, first, step):
    rows = clicks(300).drop("t").with_columns(shown_at=first + pl.int_range(300) * step, price=40_000 + pl.col("noise"))
    model, _ = init(folder, folder.write("log.csv", rows), label="y", name="m")
    assert (model.timestamp.column, model.timestamp.format) == ("shown_at", form) and "price" in model.numeric
    assert str(folder.rows()["_adloom_time"][13]) == "2026-01-02 01:00:00+00:00"


def test_a_first_line_of_data_is_not_taken_for_a_header(folder):
    with pytest.raises(UsageError, match="--no-header"):
        init(folder, folder.write("a.csv", "1,0.5,a\n0,0.7,b\n"), label="1")


@pytest.mark.parametrize(
    ("file", "options", "floor"),
    [
        ("avazu/train.csv.gz", {}, 0.65),
        ("adult/adult.data.gz", {"no_header": True, "label": "c15"}, 0.9),
        ("bank_marketing/bank-additional-full.csv.gz", {"drop": ("duration",)}, 0.76),
        ("open_bandit/bts/all/all.csv.gz", {}, 0),
        ("open_bandit/random/all/all.csv.gz", {}, 0),
        ("delicious/train.txt.gz", {}, 0.75),
        ("mediamill/train.txt.gz", {}, 0.75),
    ],
)
def test_public_data_trains_as_it_is(folder, real_data, file, options, floor):
    init(folder, real_data / file, name="m", **options)
    metrics = folder.train("train.epochs=3").metrics
    assert metrics.get("auc", metrics.get("macro_auc")) > floor
