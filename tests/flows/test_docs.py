"""The docs' links, names and examples, as they are printed there."""

import json
import re
from pathlib import Path

import click
import polars as pl
import pytest

from adloom.flows.cli.main import adloom

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings], (
            anchor
        )


def test_every_command_and_option_is_documented():
    rows = (ROOT / "docs/commands.md").read_text().splitlines()
    for name, command in adloom.commands.items():
        (row,) = [row for row in rows if row.startswith("| `") and re.search(rf"`{name}\b", row.split(" | ")[0])]
        options = [option for option in command.params if isinstance(option, click.Option)]
        assert all(
            any(spelling in row for spelling in [*own.opts])
            for own in options
            if own.opts[0] not in ("--project", "--json")
        ), name


def test_the_requests_of_the_http_page_get_answers_of_the_shape_shown(example):
    shown = re.findall(r"^POST (\S+)\n(.*)\n-> (.*)", "".join(blocks("docs/http.md", "http")), re.MULTILINE)
    assert len(shown) == 4
    for path, body, answer in shown:
        assert example.serve().post(path, content=body).json().keys() == json.loads(answer).keys()


def test_the_python_examples_run(example, monkeypatch):
    monkeypatch.chdir(example.root)
    names = {"frame": pl.read_parquet("data/impressions/2026-06-01.parquet")}
    for code in (blocks("docs/commands.md", "python")[0], *blocks("docs/features.md", "python")):
        exec(code, names)
    online = example.serve().post("/v1/features/user_profile", json={"keys": [42]}).json()["rows"][0]
    assert len(names["scores"]) == len(names["frame"]) and names["found"]["age"] == [online["age"]]
