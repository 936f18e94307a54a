"""The parts of the project file that describe data."""

from .fields import Fields
from .source import Source, Timestamp
from .table import Classes, LabelLog, Table, all_fields
from .values import RESERVED_PREFIX, Duration, Instant, Names, is_usable
from .view import Aggregate, View, entity_columns

__all__ = [
    "RESERVED_PREFIX",
    "Aggregate",
    "Classes",
    "Duration",
    "Fields",
    "Instant",
    "LabelLog",
    "Names",
    "Source",
    "Table",
    "Timestamp",
    "View",
    "all_fields",
    "entity_columns",
    "is_usable",
]
