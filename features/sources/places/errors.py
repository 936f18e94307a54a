"""Failures of the place where a source's rows are, which say nothing about the rows."""

from ....infra.errors import AdloomError, Unreachable


class SourceUnavailable(AdloomError):
    """This process lacks the address, the login or the package that a source needs."""


class SourceUnreachable(SourceUnavailable, Unreachable):
    """A source's server does not answer, which may pass."""
