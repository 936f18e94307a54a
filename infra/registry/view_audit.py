"""The audit trail of a view that no model uses."""

from .registry import Registry, now
from .tables import audit
from .transitions import current_user


def record_view_acceptance(registry: Registry, view: str, reason: str) -> None:
    """Write to the audit trail alone. A view must not get a row of aliases, which would show as a model."""
    registry.write(
        audit.insert().values(at=now(), who=current_user(), model=f"view {view}", action="accepted", reason=reason)
    )
