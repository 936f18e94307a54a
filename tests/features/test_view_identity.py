from adloom.features.settings import View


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
