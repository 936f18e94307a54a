"""Figures and times as people read them, in the terminal and on the dashboard."""

from datetime import UTC, datetime

_SECONDS_IN = {"day": 86400, "hour": 3600, "minute": 60}


def figure(value: float | None) -> str:
    """Write a count as "12,345", and any other number as "0.7810"."""
    if value is None:
        return "undefined"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.4f}"


def ago(time: datetime) -> str:
    """Write a past time as "3 hours ago", and one to come as "in 3 hours"."""
    seconds = (datetime.now(UTC) - time).total_seconds()
    for unit, size in _SECONDS_IN.items():
        count = int(abs(seconds) // size)
        if count:
            span = f"1 {unit}" if count == 1 else f"{count} {unit}s"
            return f"{span} ago" if seconds > 0 else f"in {span}"
    return "just now" if seconds > -1 else "within a minute"
