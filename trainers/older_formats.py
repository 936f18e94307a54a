"""Reads the manifests of bundle formats 2 and 3 as the present format. Their other files need no change."""

import json
from dataclasses import asdict

from ..features.encoding.fitting import named_fields
from ..features.recipe import Recipe
from ..features.rows import table_names

OLDEST_FORMAT = 2
FIRST_WITH_NAMED_FIELDS = 4


def upgraded(manifest_json: bytes, stored_format: int) -> bytes:
    """Rewrite a manifest's JSON as the present format would have it."""
    if stored_format >= FIRST_WITH_NAMED_FIELDS:
        return manifest_json
    manifest = json.loads(manifest_json)
    shape = manifest["shape"]
    # The shape went by position. Each keyed field had a table of its own, in the order of the recipe's names.
    fields = named_fields(Recipe.model_validate_json(json.dumps(manifest["recipe"])).fields)
    architecture = shape["architecture"]
    manifest["shape"] = {
        "architecture": architecture | {"wide_scale": architecture["wide_scale"] or 1.0},  # MLFM stored none
        "fields": [asdict(field) for field in fields],
        "buckets": dict(zip(shape["numeric"], shape["buckets"], strict=True)),
        "table_sizes": dict(zip(table_names(fields), shape["vocabularies"], strict=True)),
        "labels": shape["labels"],
    }
    return json.dumps(manifest).encode()
