import polars as pl
import pytest

from adloom.features.settings import View
from adloom.features.sources.columns import TIME
from adloom.features.store.snapshots import ALWAYS, ensure_snapshot, scan_view, snapshot_path


def test_a_view_keeps_the_digest_under_which_the_first_release_stored_its_rows():
    view = View.model_validate(
        {
            "source": {
                "path": "a.csv",
                "format": "csv",
                "separator": ";",
                "columns": ["u", "t", "x"],
                "skip_lines": 1,
                "rename": {"a": "b"},
                "derive": {"y": "x + 1"},
                "where": "x > 0",
            },
            "entity": "u",
            "timestamp": "t",
            "numeric": ["x"],
        }
    )
    assert view.digest() == "186c752f1c33b1f1054896a479b87a98b222c8feb6c3614885449c1420a9d9e8"


@pytest.mark.parametrize(("from_first_release", "key"), [(False, "7/3"), (True, "7.0/3.0")])
def test_a_views_derived_keys_keep_their_spelling_when_its_source_changes(folder, from_first_release, key):
    source = {"path": "v.csv", "derive": {"place": "CONCAT(site, '/', slot)"}}
    folder.configure(features={"v": {"source": source, "entity": "id", "categorical": ["place"]}})
    view, workspace = folder.project.settings.features["v"], folder.project.workspace
    if from_first_release:
        rows = pl.DataFrame({"id": ["0"], "place": [key], TIME: [ALWAYS]})
        rows.write_parquet(snapshot_path(workspace, "v", view), metadata={"fingerprint": "earlier"})
    for count in (1, 2):
        (folder.root / "v.csv").write_text("id,site,slot\n" + "".join(f"{row},7,3\n" for row in range(count)))
        ensure_snapshot(workspace, "v", view, fresh=True)
        assert scan_view(workspace, "v", view).collect()["place"].to_list() == [key] * count
