"""The OpenAPI document. It adds each champion's own inputs, and each view's features, to `openapi.yaml`."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from ...features.inputs import reader_of
from ...features.settings import INPUT_KINDS, LabelKind, View
from ...trainers.manifest import Manifest
from ...trainers.tasks import TASKS
from ..requests import MAX_ROWS, most_rows

Schema = dict[str, Any]

_VERSION_PARAMETER = {
    "name": "version",
    "in": "query",
    "description": "A loaded version.",
    "schema": {"type": "integer"},
}


def openapi(champions: dict[str, Manifest], views: dict[str, View], needs_key: bool) -> Schema:
    """Write the document for the models and views that are being served."""
    document = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    document["info"]["version"] = version("adloom")
    document["security"] = [{"key": []}] if needs_key else []
    _add_kinds_and_tasks(document["components"]["schemas"])
    for name, manifest in champions.items():
        document["paths"] |= _model_paths(name, manifest)
    for name, view in views.items():
        document["paths"][f"/v1/features/{name}"] = {"post": _lookup_operation(name, view)}
    return document


def _add_kinds_and_tasks(schemas: Schema) -> None:
    """Add a schema for a value of each kind of input, and one for each task's answer, under their names."""
    for kind in INPUT_KINDS:
        schemas[kind] = reader_of(kind).json_schema
    for name, task in TASKS.items():
        schemas[name] = {
            "allOf": [_reference("Answer")],
            "required": list(task.answer_schema),
            "properties": task.answer_schema,
        }
    description = schemas["Description"]["properties"]
    description["task"] = {"enum": list(TASKS)}
    description["inputs"]["additionalProperties"]["properties"]["kind"] = {"enum": list(INPUT_KINDS)}


def _model_paths(name: str, manifest: Manifest) -> Schema:
    describe = _operation(f"describe_{name}", "The champion's inputs and metrics", answer=_reference("Description"))
    predict = _operation(
        f"predict_{name}", "Score rows", answer=_reference(manifest.task.name), body=_predict_body(manifest)
    )
    feedback = _operation(
        f"feedback_{name}",
        "Label earlier answers",
        answer=_reference("Receipt"),
        body=_feedback_body(manifest.task.label_kind),
    )
    return {
        f"/v1/models/{name}": {"get": describe},
        f"/v1/models/{name}/predict": {"post": predict | {"parameters": [_VERSION_PARAMETER]}},
        f"/v1/models/{name}/feedback": {"post": feedback},
    }


def _predict_body(manifest: Manifest) -> Schema:
    recipe = manifest.recipe
    kinds = recipe.inputs | recipe.kinds
    for view in recipe.views.values():  # a row may bring a feature itself
        kinds |= view.kinds
    row = {"type": "object", "properties": _properties(kinds)}
    properties = {"rows": _array(row, most=most_rows(len(manifest.labels))), "context": row}
    if manifest.task.selects_labels:
        properties |= {
            "top_k": {"type": ["integer", "null"], "minimum": 1},
            "threshold": {"anyOf": [{"type": "number", "minimum": 0, "maximum": 1}, {"enum": ["fitted", None]}]},
            "segments": {"type": ["array", "null"], "items": {"enum": list(manifest.labels)}},
        }
    rule = f"Each row, or the context, must hold: {', '.join(recipe.required)}. Null means missing."
    return _closed_object(properties, required=["rows"]) | {"description": rule}


def _feedback_body(label_kind: LabelKind) -> Schema:
    if label_kind == "sets":
        label = {"type": "array", "items": {"type": "string"}}
        required = ["request_id", "label"]
    else:
        label = {"enum": [1, 0, True, False, None]}
        required = ["request_id"]
    properties = {
        "request_id": {"type": "string", "pattern": "^[0-9a-f]{32}$"},
        "row": {"type": "integer", "minimum": 0, "maximum": MAX_ROWS - 1, "default": 0},
        "label": label,
    }
    return _closed_object({"labels": _array(_closed_object(properties, required=required))}, required=["labels"])


def _lookup_operation(name: str, view: View) -> Schema:
    columns = len(view.entity)
    key = _array(_reference("categorical"), most=columns) | {"minItems": columns}
    if columns == 1:
        key = {"anyOf": [_reference("categorical"), key]}
    row = {"type": ["object", "null"], "properties": _properties(view.kinds)}
    return _operation(
        f"look_up_{name}",
        f"Look up features by {', '.join(view.entity)}",
        answer=_closed_object({"rows": _array(row)}, required=["rows"]),
        body=_closed_object({"keys": _array(key)}, required=["keys"]),
    )


def _operation(name: str, summary: str, *, answer: Schema, body: Schema | None = None) -> Schema:
    operation: Schema = {
        "operationId": name,
        "summary": summary,
        "responses": {
            "200": {"description": "Done.", "content": {"application/json": {"schema": answer}}},
            "default": {"$ref": "#/components/responses/Refusal"},
        },
    }
    if body:
        operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": body}}}
    return operation


def _reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _properties(kinds: dict[str, str]) -> Schema:
    return {name: _reference(kind) for name, kind in kinds.items()}


def _array(items: Schema, *, most: int = MAX_ROWS) -> Schema:
    return {"type": "array", "items": items, "maxItems": most}


def _closed_object(properties: Schema, *, required: list[str]) -> Schema:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
