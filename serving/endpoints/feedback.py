"""Takes the labels that clients send for earlier answers. Monitoring joins them with the prediction log."""

from typing import Annotated, Literal

import msgspec

from ...features.settings import LabelKind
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


def take_feedback(registry: Registry, model: str, label_kind: LabelKind, request: FeedbackRequest) -> dict[str, int]:
    """Store the labels of the requests that the prediction log sampled, and give the answer's body."""
    check_size(len(request.labels))
    takes_lists = label_kind == "sets"
    for index, entry in enumerate(request.labels):
        if isinstance(entry.label, list) != takes_lists:
            expected = "a list of segments" if takes_lists else "1, 0 or null"
            raise Refusal(422, f'labels[{index}]: "label" must be {expected}.')
    logged = [(entry.request_id, entry.row, entry.label) for entry in request.labels if is_logged(entry.request_id)]
    if logged:
        add_feedback(registry, model, logged)
    return {"received": len(request.labels), "logged": len(logged)}
