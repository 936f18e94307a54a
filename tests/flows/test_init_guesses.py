"""What `init` works out about a file, judged by the typed rows that its draft then gives."""

import csv
import io
import random
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from adloom.features.settings import Source
from adloom.features.sources.columns import LABEL, TIME, training_columns
from adloom.features.sources.reading import SourceFile
from adloom.flows.scaffold import sampling
from adloom.flows.scaffold.column_names import is_id_name
from adloom.flows.scaffold.inspection import InitOptions, draft_model
from adloom.flows.scaffold.writing import add_model, summary
from adloom.infra.errors import DataRefused
from adloom.trainers.tasks import task_named

ROWS = 120
START = datetime(2026, 1, 1, tzinfo=UTC)


def table(**columns):
    """Give each column's values over and over, beside a label and a plain input."""
    chance = random.Random(0)
    filled = {name: (list(values) * ROWS)[:ROWS] for name, values in columns.items()}
    return {
        "y": [chance.randrange(2) for _ in range(ROWS)],
        **filled,
        "slot": chance.choices(["top", "side"], k=ROWS),
    } | filled


def joined(columns, separator):
    """Write a table without any quoting."""
    return "".join(separator.join(map(str, row)) + "\n" for row in [columns, *zip(*columns.values(), strict=True)])


def written(columns, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue()


def init(folder, content, name="a.csv", **options):
    """Give the model as the project file has it, its typed rows, and the draft."""
    file = folder.write(name, content)
    draft = draft_model(InitOptions(str(file), name="m", **options))
    add_model(str(folder.root), draft)
    model = folder.project.settings.models["m"]
    return (
        model,
        pl.concat(
            SourceFile(file, model.source).strictly_typed(
                training_columns(model, {}, task_named(model.task).label_kind)
            )
        ),
        draft,
    )


def keys_in(lists):
    return [[entry["key"] for entry in entries] for entries in lists.to_list()]


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("strays", [{10: '"red shoes', 60: 'tv 55"'}, {10: '"red shoes'}, {10: '"red" shoes'}])
def test_a_file_with_stray_quotes_keeps_every_row(folder, separator, strays):
    queries = [strays.get(row, "hat") for row in range(ROWS)]
    model, rows, _ = init(folder, joined(table(query=queries), separator))
    assert (model.source.quote, rows["query"].to_list()) == ("none", queries)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"delimiter": "\t"},
        {"delimiter": "\x01"},
        {"quoting": csv.QUOTE_NONNUMERIC, "doublequote": False, "escapechar": "\\"},
        {"quoting": csv.QUOTE_NONNUMERIC, "quotechar": "'"},
        {"quoting": csv.QUOTE_NONE, "escapechar": "\\"},
    ],
)
def test_a_writers_quoting_is_worked_out(folder, options):
    columns = table(title=['55" tv, black', "hat", "two\nlines", "it's"])
    assert init(folder, written(columns, **options))[1]["title"].to_list() == columns["title"]


def test_a_value_whose_second_line_has_as_many_commas_as_a_row_stays_one_value(folder):
    columns = {"y": table()["y"], "note": ["dear sir\nthanks, bye", "none yet"] * (ROWS // 2)}
    assert init(folder, written(columns))[1]["note"].to_list() == columns["note"]


def test_a_broken_file_is_not_mended_by_reading_its_quotes_as_text(folder):
    with pytest.raises(DataRefused, match="line 3: a quote opens"):
        init(folder, joined(table(title=['"hat"', '"55" tv"', '"cap"']), ","))


@pytest.mark.parametrize("marker", ["\\N", "NULL", "NA", "None", "(null)", "-"])
def test_a_files_null_marker_is_written_down(folder, marker):
    columns = table(user_id=["u1", marker, "u2"], bid=[0.5, 1.5, marker], site=[marker, "news", "shop"])
    model, rows, _ = init(folder, written(columns))
    assert model.source.null_values == (marker,)
    assert rows.select("user_id", "bid", "site").rows()[:3] == [
        ("u1", 0.5, None),
        (None, 1.5, "news"),
        ("u2", None, "shop"),
    ]


def test_a_word_that_may_be_a_category_stays_one(folder):
    _, rows, _ = init(folder, written(table(country=["US", "NA"], bid=["NA", 0.5], plan=["None", "gold"])))
    assert rows.select("country", "bid", "plan").rows()[:2] == [("US", None, "None"), ("NA", 0.5, "gold")]


@pytest.mark.parametrize(
    ("other", "values", "meant"),
    [
        ("0,5", ["4.387", "12"], [4387, 12]),
        ("0,5", ["4,387", "12"], [4.387, 12]),
        ("0.5", ["4.387", "12"], [4.387, 12]),
        ("0.5", ["4,387", "12"], [4387, 12]),
        ("0,5", ["4.38", "12"], [4.38, 12]),
        ("3", ["1.204.387", "4.387"], [1204387, 4387]),
        ("3", ["4'387.5", "12"], [4387.5, 12]),
        ("3", ["4,5", "n/a", "1,5"], [4.5, None]),
    ],
)
def test_a_mark_that_reads_two_ways_follows_the_files_other_numbers(folder, other, values, meant):
    _, rows, _ = init(folder, joined(table(price=[other, "7"], views=values), ";"))
    assert rows["views"].to_list()[:2] == meant


@pytest.mark.parametrize("others", [{}, {"price": ["0,5", "1"], "rate": ["0.5", "1"]}])
def test_a_point_that_nothing_in_the_file_explains_is_refused_with_the_key(folder, others):
    with pytest.raises(DataRefused, match=r'"views" holds values such as "4.387".*`numbers: \{views'):
        init(folder, joined(table(views=["4.387", "12"], **others), ";"))


def test_whole_numbers_beside_decimal_commas_may_later_pass_a_thousand(folder):
    model, _, _ = init(folder, joined(table(price=["0,5", "7"], views=[3, 900]), ";"))
    later = SourceFile(folder.write("b.csv", "views;y\n4.387;0\n"), model.source, to_score=True)
    assert next(later.raw(["views"]))["views"].to_list() == ["4387"]


@pytest.mark.parametrize("spell", [str, lambda keys: str(np.array(keys)), *(mark.join for mark in "^;, |")])
def test_lists_are_drafted_as_lists_however_they_are_spelled(folder, spell):
    chance = random.Random(1)
    lists = [chance.sample(["126", "114", "120", "305"], chance.randint(1, 3)) for _ in range(ROWS)]
    _, rows, _ = init(folder, written(table(tags=map(spell, lists))))
    assert keys_in(rows["tags"]) == lists


@pytest.mark.parametrize("spell", [str, ",".join])
def test_a_label_of_lists_trains_the_segments_in_them(folder, spell):
    lists = [["auto", "food"], ["food"], ["travel", "auto"]] * (ROWS // 3)
    model, rows, _ = init(folder, written(table(y=map(spell, lists))))
    assert (model.task, rows[LABEL].to_list()) == ("segments", lists)


@pytest.mark.parametrize(
    "values",
    [
        ["Portland, OR", "Austin, TX"],
        ["(direct)", "(none)"],
        ["[deleted]", "[removed]"],
        ["Mozilla/5.0 (X11; Linux)", "Mozilla/5.0 (Linux; X11)"],
        ["red shoes", "shoes red"],
        ["192.168.100.200", "172.217.110.101"],
    ],
)
def test_text_that_only_resembles_a_list_or_a_number_is_a_category(folder, values):
    assert init(folder, written(table(text=values)))[1]["text"].to_list()[:2] == values


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.parquet", pd.DataFrame.to_parquet),
        ("a.csv", pd.DataFrame.to_csv),
        ("a.jsonl", lambda frame: frame.to_json(orient="records", lines=True)),
    ],
)
def test_vectors_objects_and_the_index_of_a_frame_are_left_out_by_name(folder, name, write):
    columns = table(vector=[[0.25, 1.5], [1.0, -0.5]], device=[{"os": "ios"}, {"os": "web"}], none=[[]])
    model, _, draft = init(folder, write(pd.DataFrame(columns).sample(frac=1, random_state=0)), name)
    assert model.names == ("slot",)
    assert "a vector" in draft.left_out["vector"] and "nested" in draft.left_out["device"]


def test_every_arrow_type_is_drafted_or_left_out_by_name(folder):
    codes = [row % 3 for row in range(ROWS)]
    columns = {
        "uuid": pa.array([bytes([200 + code] * 16) for code in codes], pa.uuid()),
        "blob": pa.array([bytes([200 + code]) for code in codes]),
        "dwell": pa.array([timedelta(seconds=code) for code in codes]),
        "weights": pa.array([[(f"k{code}", 0.5)] for code in codes], pa.map_(pa.string(), pa.float64())),
        "flags": pa.array([[code % 2, 0, 1] for code in codes]),
        "place": pa.array([{"lat": code, "lon": 1.5} for code in codes]),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((ROWS, 2, 2)) / 3),
        "matrix": pa.array([[[code]] for code in codes]),
    }
    content = io.BytesIO()
    pq.write_table(pa.table(table() | columns), content)
    model, _, draft = init(folder, content.getvalue(), "a.parquet")
    assert (model.numeric, model.categorical, model.lists) == (("dwell",), ("slot", "uuid", "blob"), ("weights",))
    assert set(draft.left_out) == {"flags", "place", "tensor", "matrix"}


def test_ids_are_told_from_amounts_by_name():
    ids = ["userid", "uid", "UserID", "ip", "app", "device", "os", "channel", "adgroup_id", "InvoiceNo", "device_type"]
    amounts = ["bid", "max_bid", "paid", "is_valid", "age", "clicks_per_user", "time_on_site", "user_age", "price"]
    assert [name for name in ids + amounts if is_id_name(name)] == ids


def test_an_ad_logs_codes_are_categories_and_its_time_is_the_one_that_every_row_has(folder):
    columns = table(ip=[83230, 17357], app=[3, 12, 9], bid=[1, 2, 5])
    times = [START + timedelta(minutes=row) for row in range(ROWS)]
    columns["click_time"] = [f"{time:%F %T} UTC" for time in times]
    columns["attributed_time"] = [
        time if y else "" for time, y in zip(columns["click_time"], columns["y"], strict=True)
    ]
    model, rows, draft = init(folder, written(columns))
    assert (model.numeric, model.categorical, rows[TIME].to_list()) == (("bid",), ("ip", "app", "slot"), times)
    assert "gives the label away" in draft.left_out["attributed_time"]


@pytest.mark.parametrize(
    "pattern", ["%F %T.%f UTC", "%d/%b/%Y:%T +0000", "%a, %d %b %Y %T GMT", "%Y%m%d%H%M%S", "%d.%m.%Y %T.%f"]
)
def test_a_times_format_is_worked_out(folder, pattern):
    times = [START + timedelta(days=20, seconds=row) for row in range(ROWS)]
    assert init(folder, written(table(time=[time.strftime(pattern) for time in times])))[1][TIME].to_list() == times


def test_dates_beside_a_time_of_day_are_not_the_timestamp(folder):
    columns = table(day=["2026-01-01", "2026-01-02"], born=["1974-01-02", "1991-05-06"])
    columns["shown"] = [f"{day} 10:00" for day in columns["day"]]
    assert init(folder, written(columns))[0].timestamp.column == "shown"


def test_options_find_a_column_in_any_case(folder):
    columns = {name.upper(): values for name, values in table(day=["2026-01-01", "2026-01-02"], bid=[1, 2]).items()}
    model, _, _ = init(folder, written(columns), label="y", timestamp="Day", drop=("bid",))
    assert (model.label, model.timestamp.column, model.names) == ("Y", "DAY", ("SLOT",))


def test_a_fault_beyond_the_sample_leaves_its_input_out_with_the_line(folder, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_FILES", 1)
    folder.write("log/a.csv", written(table(bid=[0.5, 1.5], old=[1, 5])))
    folder.write("log/b.csv", written(table(bid=[0.5, "0.4 USD"])))
    draft = draft_model(InitOptions(str(folder.root / "log")))
    assert draft.fields == {"categorical": ["slot"]}
    assert 'b.csv, line 3: column "bid" holds "0.4 USD"' in draft.left_out["bid"] and "b.csv" in draft.left_out["old"]


def test_a_row_without_a_label_is_refused(folder):
    with pytest.raises(DataRefused, match='line 4: column "y" is empty'):
        init(folder, written(table(y=[0, 1, ""])))


def test_validate_accepts_a_draft_of_a_log_with_stray_times_and_a_missing_day(folder, clicks):
    times = [START + timedelta(days=day, hours=hour) for day in range(10) if day != 6 for hour in range(24)] * 2
    times += [datetime(1970, 1, 1, tzinfo=UTC), datetime(2099, 1, 1, tzinfo=UTC)]
    expiry = pl.datetime(2090, 1, pl.int_range(pl.len()) % 9 + 1)
    rows = clicks(len(times)).with_columns(t=pl.Series(times), expires_at=expiry)
    model, _, draft = init(folder, rows, label="y")
    assert [f"{start:%F}" for start, _ in model.source.exclude] == ["1970-01-01", "2026-01-07", "2099-01-01"]
    assert "from 2026-01-07 until 2026-01-08" in summary(folder.root, draft)
    assert len(folder.rows()) == len(times) - 2


def test_the_example_in_the_docs_reads_as_they_say(folder):
    page = (Path(__file__).parents[2] / "docs/files.md").read_text()
    text, keys = re.findall(r"^```\w+\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[:2]
    model, rows, _ = init(folder, text + "0;1,5;7;reisen\n", "report.csv")
    assert model.source.model_copy(update={"path": "report.csv"}) == Source(**yaml.safe_load(keys)["source"])
    assert rows.select("price", "views").rows()[:2] == [(0.75, 4387), (None, 912)]
    assert keys_in(rows["tags"])[0] == ["auto", "reisen"]
