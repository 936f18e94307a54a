"""What needs a person. An alert is stored first and sent afterwards, so a webhook that is down loses none."""

from collections.abc import Callable, Sequence
from datetime import timedelta

from .records import Alert
from .registry import Registry, now
from .tables import alerts

WORTH_SENDING = timedelta(days=1)  # an alert that could not be delivered for this long is given up on


def raise_alert(registry: Registry, subject: str, kind: str, message: str, *, lasting: bool = False) -> bool:
    """Open an alert, in place of any open one of its subject and kind. Return False if it is open already.

    A `lasting` alert is reworded when its message changes. Any other counts as new, and is sent again.
    """
    message = message.replace("\0", "\\0")  # it may quote any value, and Postgres stores no NUL
    open_of_kind = (alerts.c.subject == subject) & (alerts.c.kind == kind) & alerts.c.open
    with registry.engine.begin() as db:
        is_same = open_of_kind if lasting else open_of_kind & (alerts.c.message == message)
        if db.execute(alerts.update().where(is_same).values(message=message)).rowcount:
            return False
        db.execute(alerts.update().where(open_of_kind).values(open=False))
        db.execute(alerts.insert().values(at=now(), subject=subject, kind=kind, message=message, open=True, sent=False))
    return True


def close_alerts(registry: Registry, subject: str, kinds: Sequence[str]) -> None:
    matching = alerts.update().where(alerts.c.subject == subject, alerts.c.kind.in_(kinds), alerts.c.open)
    registry.write(matching.values(open=False))


def open_alerts(registry: Registry) -> list[Alert]:
    """Return the open alerts, newest first."""
    query = alerts.select().where(alerts.c.open).order_by(alerts.c.id.desc())
    return [Alert(*row) for row in registry.read(query)]


def deliver_alerts(registry: Registry, send: Callable[[Alert], None]) -> None:
    """Send each waiting alert once, oldest first. If `send` raises, the rest wait for the next call."""
    waiting = alerts.select().where(~alerts.c.sent, alerts.c.at > now() - WORTH_SENDING).order_by(alerts.c.id)
    if not registry.read_first(waiting):
        return
    with registry.locks.hold("alerts"):
        for row in registry.read(waiting):  # read again, as another process may have sent some
            send(Alert(*row))
            registry.write(alerts.update().filter_by(id=row.id).values(sent=True))
