"""Delta and Iceberg tables give the rows of one snapshot, whatever their folders still hold."""

import base64
import json
import shutil
import struct
import sys
from contextlib import chdir
from datetime import UTC, date, datetime

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyiceberg.typedef import Record
from pyiceberg.types import StringType
from pyroaring import BitMap64

from adloom.features.settings import Source
from adloom.features.sources.places.listing import list_files, probe_source
from adloom.features.sources.places.reads import read_once
from adloom.infra.errors import AdloomError, DataRefused
from adloom.serving.offline.batch import score_files
from adloom.serving.offline.evaluation import evaluate_files

USERS = pa.table({"id": range(6), "site": ["a/é b", "a/é b", "007", "007", None, "x=1%20"]})


def read(folder, path="table"):
    return pl.read_parquet(list_files(Source(path=path), folder.root))


def unloads(folder):
    return list(folder.root.glob(".adloom/unloads/*/*/*.parquet"))


def delta_by_hand(folder, rows, fields, protocol, configuration, **add):
    """Write the log as the protocol describes it, for features that deltalake reads and does not write."""
    pq.write_table(rows, file := folder.write("table/a.parquet", ""))
    metadata = {
        "id": "5fba94ed-9794-4965-ba6e-6ee3c0d22af9",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": [{"nullable": True} | field for field in fields]}),
        "partitionColumns": [],
        "configuration": configuration,
    }
    add |= {"path": "a.parquet", "partitionValues": {}, "size": file.stat().st_size, "modificationTime": 0}
    add |= {"dataChange": True, "stats": json.dumps({"numRecords": len(rows)})}
    actions = [{"protocol": protocol}, {"metaData": metadata}, {"add": add}]
    folder.write(f"table/_delta_log/{0:020}.json", "\n".join(map(json.dumps, actions)))


def with_features(*names):
    return {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": names, "writerFeatures": names}


def iceberg_table(folder, rows, location=None, **properties):
    catalog = SqlCatalog("test", uri=f"sqlite:///{folder.root}/catalog.db", warehouse=str(folder.root), **properties)
    catalog.create_namespace("ads")
    table = catalog.create_table("ads.table", rows.schema, location=location or str(folder.root / "table"))
    table.append(rows)
    return table


def test_a_delta_table_has_its_partition_values_and_not_its_deleted_or_replaced_rows(folder):
    write_deltalake(folder.root / "table", USERS, partition_by="site")
    table = DeltaTable(folder.root / "table")
    table.delete("id = 2")
    table.update(new_values={"id": 10}, predicate="id = 0")
    write_deltalake(folder.root / "table", pa.table({"id": [7], "age": [30]}), mode="append", schema_mode="merge")
    assert read(folder).sort("id").select("id", "site", "age").rows() == [
        (1, "a/é b", None),
        (3, "007", None),
        (4, None, None),
        (5, "x=1%20", None),
        (7, None, 30),
        (10, "a/é b", None),
    ]


def test_rows_in_a_deletion_vector_are_gone(folder):
    bitmap = struct.pack("<i", 1681511377) + BitMap64([1, 4]).serialize()
    text = base64.z85encode(bitmap + bytes(-len(bitmap) % 4)).decode()
    vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(bitmap), "cardinality": 2}
    fields = [{"name": "id", "type": "long", "metadata": {}}]
    delta_by_hand(folder, USERS.select(["id"]), fields, with_features("deletionVectors"), {}, deletionVector=vector)
    assert read(folder)["id"].to_list() == [0, 2, 3, 5]


def test_delta_columns_that_have_swapped_names_keep_their_values(folder):
    def field(name, stored, number):
        metadata = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": stored}
        return {"name": name, "type": "long", "metadata": metadata}

    configuration = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "2"}
    protocol = {"minReaderVersion": 2, "minWriterVersion": 5}
    delta_by_hand(
        folder, pa.table({"a": [1], "b": [2]}), [field("b", "a", 1), field("a", "b", 2)], protocol, configuration
    )
    assert read(folder).to_dicts() == [{"b": 1, "a": 2}]


def test_a_delta_table_with_an_unknown_feature_or_a_lost_file_is_refused(folder):
    fields = [{"name": "id", "type": "long", "metadata": {}}]
    delta_by_hand(folder, USERS.select(["id"]), fields, with_features("rowsFromTheFuture"), {})
    with pytest.raises(DataRefused, match="cannot be read as a table in the Delta format"):
        read(folder)
    write_deltalake(folder.root / "other", USERS, partition_by="site")
    shutil.rmtree(folder.root / "other/site=007")
    with pytest.raises(DataRefused, match="cannot be read as a table in the Delta format"):
        read(folder, "other")


def test_an_iceberg_table_follows_deletes_renames_and_columns_that_were_dropped_and_added_again(folder):
    table = iceberg_table(folder, USERS.append_column("note", pa.array(["old"] * 6)))
    first = table.metadata_location
    table.delete("id = 2")
    table.update_schema().rename_column("site", "domain").delete_column("note").commit()
    table.update_schema().add_column("note", StringType()).commit()
    expected = [{"id": row["id"], "domain": row["site"], "note": None} for row in USERS.to_pylist() if row["id"] != 2]
    assert read(folder).to_dicts() == expected
    assert len(read(folder, first)) == 6


def test_an_iceberg_partition_value_that_is_not_in_the_file_is_read(folder):
    table = iceberg_table(folder, USERS[:1])
    table.update_spec().add_identity("site").commit()
    schema = pa.schema([pa.field("id", pa.int64(), metadata={"PARQUET:field_id": "1"})])
    commit_file(table, pa.table({"id": [9]}, schema), DataFileContent.DATA, partition=Record("007"))
    assert sorted(read(folder).rows()) == [(0, "a/é b"), (9, "007")]


def commit_file(table, rows, content, partition=None, **details):
    path = f"{table.location()}/data/{content.name}.parquet"
    pq.write_table(rows, path)
    file = DataFile.from_args(
        content=content,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=partition or Record(),
        record_count=len(rows),
        file_size_in_bytes=1,
        **details,
    )
    file.spec_id = table.spec().spec_id
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as snapshot:
        snapshot.append_data_file(file)


def test_icebergs_position_deletes_are_applied_and_its_equality_deletes_are_refused(folder, monkeypatch):
    table = iceberg_table(folder, USERS)
    (task,) = table.scan().plan_files()
    monkeypatch.setattr(ManifestWriterV2, "content", lambda self: ManifestContent.DELETES)
    positions = pa.table({"file_path": [task.file.file_path] * 2, "pos": [1, 4]})
    commit_file(table, positions, DataFileContent.POSITION_DELETES)
    assert read(folder)["id"].to_list() == [0, 2, 3, 5]
    commit_file(table, pa.table({"id": [0]}), DataFileContent.EQUALITY_DELETES, equality_ids=[1])
    with pytest.raises(DataRefused, match="equality deletes"):
        read(folder)


def test_an_iceberg_folder_with_two_latest_states_is_refused(folder):
    latest = iceberg_table(folder, USERS).metadata_location
    shutil.copy(latest, folder.root / "table/metadata/00001-rival.metadata.json")
    with pytest.raises(DataRefused, match="have the same number"):
        read(folder)


def test_tables_in_s3_are_read_with_the_credentials_that_boto3_finds(folder, s3, monkeypatch):
    endpoint = s3.meta.endpoint_url
    keys = {"s3.access-key-id": "test", "s3.secret-access-key": "test", "s3.region": "us-east-1"}
    iceberg_table(folder, USERS, "s3://ads/iceberg", **keys, **{"s3.endpoint": endpoint}).delete("id = 2")
    write_deltalake(folder.root / "table", USERS, partition_by="site")
    DeltaTable(folder.root / "table").delete("id = 2")
    for file in filter(lambda path: path.is_file(), (folder.root / "table").rglob("*")):
        s3.upload_file(str(file), "ads", f"delta/{file.relative_to(folder.root / 'table')}")
    profile = "[default]\naws_access_key_id = test\naws_secret_access_key = test\n"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(folder.write("credentials", profile)))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    for path in ("s3://ads/delta", "s3://ads/iceberg/"):
        assert read(folder, path).sort("id").to_dicts() == [row for row in USERS.to_pylist() if row["id"] != 2]


def test_a_missing_library_is_named_with_its_extra(folder, monkeypatch):
    write_deltalake(folder.root / "table", USERS)
    monkeypatch.delitem(sys.modules, "adloom.features.sources.places.delta", raising=False)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(AdloomError, match=r"pip install 'adloom\[delta\]'"):
        read(folder)


def test_a_run_keeps_its_snapshot_and_the_next_replaces_the_copy(folder):
    write_deltalake(folder.root / "table", USERS)
    assert probe_source(Source(path="table"), folder.root) == "table is at Delta version 0" and not unloads(folder)
    with read_once():
        assert len(read(folder)) == 6
        DeltaTable(folder.root / "table").delete("id > 1")
        assert len(read(folder)) == 6
    assert len(read(folder)) == 2 and len(unloads(folder)) == 1
    shutil.rmtree(folder.root / "table")
    write_deltalake(folder.root / "table", USERS[:1])
    write_deltalake(folder.root / "table", USERS[:2], mode="append")
    assert len(read(folder)) == 3


@pytest.mark.parametrize(
    ("kind", "time_type"), [("Delta", pl.Datetime("us", "UTC")), ("Delta", pl.Date), ("Iceberg", pl.Datetime)]
)
def test_a_window_leaves_a_tables_old_files_unread(folder, clicks, kind, time_type):
    rows = clicks(1200).with_columns(t=pl.datetime(2026, 1, 1) + pl.duration(minutes=15 * pl.int_range(pl.len())))
    rows = rows.with_columns(pl.col("t").cast(time_type), pl.col("y").cast(pl.Int32))
    first, *later = (part.to_arrow() for part in rows.iter_slices(300))
    if kind == "Delta":
        write_deltalake(folder.root / "table", first)
    else:
        table = iceberg_table(folder, first)
    (oldest,) = (folder.root / "table").rglob("*.parquet")
    for part in later:
        write_deltalake(folder.root / "table", part, mode="append") if kind == "Delta" else table.append(part)
    oldest.unlink()
    folder.model("", top={"now": "data"}, timestamp="t")
    start = date(2026, 1, 11) if time_type == pl.Date else datetime(2026, 1, 11, 11, 45, tzinfo=UTC)
    expected = rows.filter(pl.col("t") >= pl.lit(start).cast(time_type))
    assert sorted(folder.rows("source={path: table, window: 2d}")["x"]) == sorted(expected["x"])


def test_a_model_trains_on_a_table_records_its_snapshot_and_scores_it(folder, clicks):
    rows = clicks(1000)
    write_deltalake(folder.root / "table", rows.to_arrow())
    DeltaTable(folder.root / "table").delete("c = 'c0'")
    kept = rows.filter(pl.col("c") != "c0")
    assert folder.model("", train={"epochs": 1}).train("source=table").outcome == "trained"
    (run,) = folder.registry.runs("m", 1)
    assert f"{len(kept):,} rows of Delta version 1" in [step.result for step in run.steps]
    model, path = folder.load(), str(folder.root / "table")
    assert model.bundle.manifest.lineage.snapshots == {path: "Delta version 1"}
    with chdir(folder.root):
        assert pl.concat(score_files(model, path)).to_series(-1).to_list() == pytest.approx(model.predict(kept))
        assert evaluate_files(model, path)["rows"] == len(kept)
