"""Which files a folder or a glob stands for, locally and in S3, and which of S3's objects are fetched."""

import glob
from datetime import date, datetime, timedelta

import polars as pl
import pytest

from adloom.features.settings import Source
from adloom.features.sources.columns import LABEL, TIME
from adloom.features.sources.places.dated_partitions import end_of_partition
from adloom.features.sources.places.listing import list_files, probe_source
from adloom.infra.errors import DataRefused

ROW = "x,y\n1,0\n"
SPARK_OUTPUT = {
    "log/day=1/part-0.csv": ROW,
    "log/day=1/part-1.csv": "",
    "log/day=1/.part-0.csv.crc": "crc",
    "log/day=1/_SUCCESS": "{}",
    "log/day=1_$folder$": "marker",
    "log/day=2/part-0.csv": ROW,
    "log/day=2/part-1.csv._COPYING_": "x,",
    "log/_temporary/0/task/part-0.csv": ROW,
    "log/.hive-staging_1/part-0.csv": ROW,
    "log/_SUCCESS": "",
}
TABLES = {
    "Hudi": ".hoodie/hoodie.properties",
    "Paimon": "snapshot/snapshot-1",
    "Lance": "_versions/1.manifest",
    "Delta": "_delta_log/00000000000000000000.json",
    "Iceberg": "metadata/v1.metadata.json",
}


class Store:
    """The same files in a project's folder, or in a bucket."""

    def __init__(self, folder, s3=None):
        self.folder = folder
        self.s3 = s3

    def put(self, files):
        for name, content in files.items():
            if self.s3:
                self.s3.put_object(Bucket="ads", Key=name, Body=content)
            else:
                self.folder.write(name, content)

    def list(self, path):
        root = self.folder.root
        files = list_files(Source(path=f"s3://ads/{path}" if self.s3 else path), root)
        return [file.relative_to(root / ".adloom/s3/ads" if self.s3 else root).as_posix() for file in files]


@pytest.fixture(params=["local", "s3"])
def store(request, folder):
    return Store(folder, request.getfixturevalue("s3") if request.param == "s3" else None)


def test_markers_empty_parts_and_unfinished_work_are_not_data(store):
    store.put(SPARK_OUTPUT | {"_raw/_day=3/a.csv": ROW})
    for path in ("log", "log/", "log/**", "log/**/*", "log/*/*", "log/**/*.csv"):
        assert store.list(path) == ["log/day=1/part-0.csv", "log/day=2/part-0.csv"], path
    assert store.list("_raw") == store.list("_raw/*/*.csv") == ["_raw/_day=3/a.csv"]
    with pytest.raises(DataRefused, match="no such"):
        store.list("log/*")


def test_a_tables_files_are_refused_by_its_formats_name_however_they_are_reached(store):
    for number, (name, sign) in enumerate(TABLES.items()):
        table = f"lake{number}/clicks"
        store.put({f"{table}/{sign}": "{}", f"{table}/day=1/part-0.parquet": "PAR1"})
        paths = [f"lake{number}", f"{table}/day=1", f"{table}/*/*.parquet", f"{table}/day=1/part-0.parquet"]
        for path in paths if name in ("Delta", "Iceberg") else [*paths, table]:
            with pytest.raises(DataRefused, match=f"in the {name} format, whose files"):
                store.list(path)
    store.put({"hive/base_0000001/bucket_00000": "ORC", "hive/delete_delta_0000002_0000002_0000/bucket_00000": "ORC"})
    with pytest.raises(DataRefused, match="in the Hive ACID format"):
        store.list("hive/base_0000001")
    store.put({"lake0/clicks-export/a.csv": ROW})
    assert store.list("lake0/clicks-export") == ["lake0/clicks-export/a.csv"]


def test_a_link_into_a_table_is_refused(folder):
    Store(folder).put({"table/.hoodie/hoodie.properties": "x", "table/day=1/a.csv": ROW, "linked/b.csv": ROW})
    (folder.root / "latest").symlink_to("table/day=1")
    (folder.root / "linked/a.csv").symlink_to("../table/day=1/a.csv")
    for path in ("latest", "linked", "linked/../table/*/*.csv"):
        with pytest.raises(DataRefused, match="in the Hudi format"):
            Store(folder).list(path)


def test_a_glob_in_s3_matches_what_it_does_on_disk(folder, s3):
    files = dict.fromkeys(["d/a.csv", "d/b.csv", "d/!.csv", "d/^.csv", "d/a+b.csv", "d/e/a.csv", "d/e/f/c.csv"], ROW)
    Store(folder).put(files)
    Store(folder, s3).put(files)
    for pattern in ("d/[!a].csv", "d/[^a].csv", "d/[a-b].csv", "d/?.csv", "d/a+*", "d/**/a.csv", "*/*/*.csv", "d/**"):
        matches = glob.glob(pattern, root_dir=folder.root, recursive=True)  # noqa: PTH207
        assert Store(folder, s3).list(pattern) == sorted(set(matches) & set(files)), pattern


def test_an_address_of_another_kind_is_refused_without_quoting_it(folder):
    with pytest.raises(DataRefused, match="connection: ") as refusal:
        list_files(Source(path="postgresql://ann:sesame@127.0.0.1/ads"), folder.root)
    assert "sesame" not in str(refusal.value)


@pytest.mark.parametrize(
    ("key", "end"),
    [
        ("log/dt=2026-01-31/hour=23/part-0.parquet", date(2026, 2, 1)),
        ("log/2026/01/31/a.csv", date(2026, 2, 1)),
        ("log/clicks_20260131.csv", date(2026, 2, 1)),
        ("log/2026-01-01_to_2026-01-07.csv", date(2026, 1, 8)),
        ("log/year=2026/month=1/a.csv", date(2026, 2, 1)),
        ("log/part-0-a20260131f.parquet", None),
        ("log/20269999.csv", None),
    ],
)
def test_a_partitions_name_says_when_it_ends(key, end):
    found = end_of_partition(key)
    assert (found and found.date()) == end


@pytest.fixture
def twelve_days(clicks):
    return clicks(96 * 12).with_columns(
        t=pl.datetime(2026, 1, 1) + pl.duration(minutes=15 * pl.int_range(pl.len())), id=pl.int_range(pl.len())
    )


def put_days(s3, prefix, rows, archived_before=date.min):
    for (day,), own in rows.group_by(pl.col("t").dt.date()):
        options = {"StorageClass": "GLACIER"} if day < archived_before else {}
        s3.put_object(Bucket="ads", Key=f"{prefix}/day={day}/a.csv", Body=own.write_csv(), **options)


def fetched_days(folder, prefix):
    return sorted(int(file.parent.name[-2:]) for file in (folder.root / ".adloom/s3/ads" / prefix).glob("*/a.csv"))


@pytest.mark.parametrize("now", ["data", "2026-01-12T23:45:00"])
def test_only_the_windows_partitions_of_a_source_and_of_its_label_log_are_fetched(folder, s3, twelve_days, now):
    put_days(s3, "shown", twelve_days.drop("y"))
    put_days(s3, "clicked", twelve_days.filter(y=1).select("id", "t"))
    label = {"source": "s3://ads/clicked", "key": "id", "timestamp": "t", "within": "1h"}
    folder.model("", top={"now": now}, timestamp="t", label=label)
    assert probe_source(Source(path="s3://ads/shown"), folder.root) == 12 and not fetched_days(folder, "shown")
    read = folder.rows("source={path: s3://ads/shown, window: 3d}")
    end = twelve_days.filter(y=1)["t"].max() - timedelta(hours=1)
    expected = twelve_days.filter(pl.col("t").is_between(datetime(2026, 1, 9, 23, 45), end))
    assert read.select("x", LABEL).rows() == expected.select("x", "y").rows()
    assert fetched_days(folder, "shown") == fetched_days(folder, "clicked") == [8, 9, 10, 11, 12]


def test_an_archived_object_matters_only_inside_the_window_and_is_then_named(folder, s3, twelve_days):
    put_days(s3, "log", twelve_days, archived_before=date(2026, 1, 9))
    folder.model("", top={"now": "data"}, timestamp="t")
    assert len(folder.rows("source={path: s3://ads/log, window: 3d}")) == 3 * 96 + 1
    with pytest.raises(DataRefused, match=r"s3://ads/log/day=2026-01-08/a\.csv is archived"):
        folder.rows("source={path: s3://ads/log, window: 4d}")


def test_dates_in_names_that_the_rows_do_not_bear_out_leave_no_row_behind(folder, s3, twelve_days):
    for cohort in range(1, 5):
        rows = twelve_days.filter(pl.col("id") % 4 + 1 == cohort)
        s3.put_object(Bucket="ads", Key=f"log/signup=2025-0{cohort}-01/a.csv", Body=rows.write_csv())
    folder.model("", top={"now": "data"}, timestamp="t")
    assert folder.rows("source={path: s3://ads/log, window: 3d}")[TIME].n_unique() == 3 * 96 + 1
