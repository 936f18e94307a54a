"""What needs a person. An alert is stored first and sent afterwards, so a webhook that is down loses none."""

from collections.abc import Callable, Sequence
from datetime import timedelta

import sqlalchemy as sa

from .records import Alert
from .registry import Registry, now
from .tables import alerts

WORTH_SENDING = timedelta(days=1)


def raise_alert(registry: Registry, subject: str, kind: str, message: str, *, lasting: bool = False) -> bool:
    """False if it is open already. A `lasting` one is the same alert when its message changes."""
    message = message.replace("\0", "\\0")  # it may quote any value, and Postgres stores no NUL
    same = (alerts.c.subject == subject) & (alerts.c.kind == kind) & alerts.c.open
    with registry.engine.begin() as db:
        reworded = alerts.update().where(same, sa.true() if lasting else alerts.c.message == message)
        if db.execute(reworded.values(message=message)).rowcount:
            return False
        db.execute(alerts.update().where(same).values(open=False))
        db.execute(alerts.insert().values(at=now(), subject=subject, kind=kind, message=message, open=True, sent=False))
    return True


def close_alerts(registry: Registry, subject: str, kinds: Sequence[str]) -> None:
    matching = alerts.update().where(alerts.c.subject == subject, alerts.c.kind.in_(kinds), alerts.c.open)
    registry.write(matching.values(open=False))


def open_alerts(registry: Registry) -> list[Alert]:
    """Newest first."""
    return [Alert(*row) for row in registry.read(alerts.select().where(alerts.c.open).order_by(alerts.c.id.desc()))]


def deliver_alerts(registry: Registry, send: Callable[[Alert], None]) -> None:
    """Oldest first, and each once. If `send` raises, that alert and the later ones wait for the next call."""
    waiting = alerts.select().where(~alerts.c.sent, alerts.c.at > now() - WORTH_SENDING).order_by(alerts.c.id)
    if registry.read(waiting.limit(1)):
        with registry.locks.hold("alerts"):
            for alert in [Alert(*row) for row in registry.read(waiting)]:
                send(alert)
                registry.write(alerts.update().where(alerts.c.id == alert.id).values(sent=True))
