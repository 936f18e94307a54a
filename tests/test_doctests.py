"""Runs the examples in the source's docstrings."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
MODULES = [
    ".".join(["adloom", *path.relative_to(CHECKOUT).with_suffix("").parts]).removesuffix(".__init__")
    for folder in ("flows", "serving", "trainers", "features", "infra")
    for path in sorted((CHECKOUT / folder).rglob("*.py"))
    if ">>> " in path.read_text()
]


def test_the_source_has_examples():
    assert "adloom.trainers.models.autodis" in MODULES


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_in_a_modules_docstrings_give_what_they_show(name):
    failed, attempted = doctest.testmod(import_module(name))
    assert attempted and not failed
