"""The audit trail of a view that no model uses."""

from .registry import Registry, now
from .tables import audit
from .transitions import current_user


def record_view_acceptance(registry: Registry, view: str, reason: str) -> None:
    """It has no aliases to move, and must not get any: those would show as a model."""
    registry.write(
        audit.insert().values(at=now(), who=current_user(), model=f"view {view}", action="accepted", reason=reason)
    )
