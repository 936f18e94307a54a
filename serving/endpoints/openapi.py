"""The OpenAPI document, with each champion's own inputs and each view's features."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from ...features.settings import View
from ...trainers.manifest import Manifest
from ..requests import MAX_ROWS, most_rows

Schema = dict[str, Any]


def openapi(champions: dict[str, Manifest], views: dict[str, View], needs_key: bool) -> Schema:
    document = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    document["info"]["version"] = version("adloom")
    document["security"] = [{"key": []}] * needs_key
    for name, manifest in champions.items():
        task, path = manifest.recipe.table.task, f"/v1/models/{name}"
        pinned = {"name": "version", "in": "query", "description": "A loaded version.", "schema": {"type": "integer"}}
        predict = _operation(f"predict_{name}", "Score rows", _named(task), _predict_body(manifest))
        feedback = _operation(f"feedback_{name}", "Label earlier answers", _named("Receipt"), _feedback_body(task))
        document["paths"] |= {
            path: {"get": _operation(f"describe_{name}", "The champion's inputs and metrics", _named("Description"))},
            f"{path}/predict": {"post": predict | {"parameters": [pinned]}},
            f"{path}/feedback": {"post": feedback},
        }
    for name, view in views.items():
        size = len(view.entity)
        key = _array(_named("categorical"), size) | {"minItems": size}
        body = _closed({"keys": _array({"anyOf": [_named("categorical"), key]} if size == 1 else key)}, "keys")
        row = {"type": ["object", "null"], "properties": _fields(view.kinds)}
        answer = _closed({"rows": _array(row)}, "rows")
        summary = f"Look up features by {', '.join(view.entity)}"
        document["paths"][f"/v1/features/{name}"] = {"post": _operation(f"look_up_{name}", summary, answer, body)}
    return document


def _predict_body(manifest: Manifest) -> Schema:
    recipe = manifest.recipe
    supplied = {name: kind for view in recipe.views.values() for name, kind in view.kinds.items()}
    values = {"type": "object", "properties": _fields(recipe.inputs | recipe.kinds | supplied)}
    properties = {"rows": _array(values, most_rows(len(manifest.labels))), "context": values}
    if recipe.table.task == "segments":
        properties |= {
            "top_k": {"type": ["integer", "null"], "minimum": 1},
            "threshold": {"anyOf": [{"type": "number", "minimum": 0, "maximum": 1}, {"enum": ["fitted", None]}]},
            "segments": {"type": ["array", "null"], "items": {"enum": list(manifest.labels)}},
        }
    rule = f"Each row, or the context, must hold: {', '.join(recipe.required)}. Null means missing."
    return _closed(properties, "rows") | {"description": rule}


def _feedback_body(task: str) -> Schema:
    label = (
        {"type": "array", "items": {"type": "string"}} if task == "segments" else {"enum": [1, 0, True, False, None]}
    )
    properties = {
        "request_id": {"type": "string", "pattern": "^[0-9a-f]{32}$"},
        "row": {"type": "integer", "minimum": 0, "maximum": MAX_ROWS - 1, "default": 0},
        "label": label,
    }
    return _closed({"labels": _array(_closed(properties, "request_id", *["label"] * (task == "segments")))}, "labels")


def _operation(name: str, summary: str, answer: Schema, body: Schema | None = None) -> Schema:
    responses = {
        "200": {"description": "Done.", "content": {"application/json": {"schema": answer}}},
        "default": {"$ref": "#/components/responses/Refusal"},
    }
    request = {"requestBody": {"required": True, "content": {"application/json": {"schema": body}}}} if body else {}
    return {"operationId": name, "summary": summary, "responses": responses, **request}


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _fields(kinds: dict[str, str]) -> Schema:
    return {name: _named(kind) for name, kind in kinds.items()}


def _array(items: Schema, most: int = MAX_ROWS) -> Schema:
    return {"type": "array", "items": items, "maxItems": most}


def _closed(properties: Schema, *required: str) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}
