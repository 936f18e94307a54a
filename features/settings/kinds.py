"""The kinds of input that a project file may list, such as `numeric` and `categorical`.

A new kind is one file in `features/inputs/`, which says how its values are read, and one line in `INPUT_KINDS`. The
line names the file without importing it, so that a command can read the project file without loading Polars.
"""

from dataclasses import dataclass
from typing import Literal

# What the network takes. Every kind of input is read into one of these three.
Form = Literal["number", "key", "list"]


@dataclass(frozen=True, kw_only=True)
class InputKind:
    key: str  # under which a model or a view lists such inputs in `adloom.yaml`
    form: Form
    module: str  # the import path of the file that has the kind's `READER`


# By the name that `GET /v1/models/MODEL` and the OpenAPI document give each kind.
INPUT_KINDS = {
    "numeric": InputKind(key="numeric", form="number", module="adloom.features.inputs.numeric"),
    "categorical": InputKind(key="categorical", form="key", module="adloom.features.inputs.categorical"),
    "list": InputKind(key="lists", form="list", module="adloom.features.inputs.lists"),
}
