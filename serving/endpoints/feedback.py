"""Labels for earlier answers."""

from typing import Annotated, Literal

import msgspec

from ...infra.registry import Registry
from ...infra.registry.predictions import add_feedback
from ..monitoring.recorder import is_logged
from ..requests import MAX_ROWS, Refusal, check_size


class Label(msgspec.Struct, forbid_unknown_fields=True):
    """`label` is 1 or 0, or a list of segments. Without one, the row was shown and nothing has come of it yet."""

    request_id: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{32}\Z")]
    row: Annotated[int, msgspec.Meta(ge=0, lt=MAX_ROWS)] = 0
    label: Literal[0, 1] | bool | list[str] | None = None


class FeedbackRequest(msgspec.Struct, forbid_unknown_fields=True):
    labels: list[Label]


def take_feedback(registry: Registry, model: str, task: str, request: FeedbackRequest) -> dict[str, int]:
    check_size(len(request.labels))
    for index, entry in enumerate(request.labels):
        if isinstance(entry.label, list) != (task == "segments") and (entry.label is not None or task == "segments"):
            wanted = "a list of segments" if task == "segments" else "1, 0 or null"
            raise Refusal(422, f'labels[{index}]: "label" must be {wanted}.')
    if logged := [(e.request_id, e.row, e.label) for e in request.labels if is_logged(e.request_id)]:
        add_feedback(registry, model, logged)
    return {"received": len(request.labels), "logged": len(logged)}
