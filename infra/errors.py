"""Expected failures. Each says where, what and what next, and carries its exit status."""


class AdloomError(Exception):
    """A fault that is not in the project file or the data."""

    exit_status = 1


class UsageError(AdloomError):
    """A wrong command or project file."""

    exit_status = 2


class DataRefused(AdloomError):
    """Data that must not be trained on or scored."""

    exit_status = 4


class Busy(AdloomError):
    """Another process holds the lock."""


class Unreachable(AdloomError):
    """A service does not answer. This may pass, so a run tries the step again."""


class StoreUnreachable(Unreachable):
    """The online feature store does not answer, or does not hold a view."""
