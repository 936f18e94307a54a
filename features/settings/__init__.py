"""The parts of the project file that describe data."""

from .effects import Effect, settings_affecting
from .fields import Fields
from .kinds import INPUT_KINDS, Form, InputKind
from .labels import LabelKind, LabelLog, LateLabel
from .source import Source, Timestamp
from .table import Classes, Table, all_fields
from .values import RESERVED_PREFIX, Instant, Names, is_usable
from .view import Aggregate, View, entity_columns

__all__ = [
    "INPUT_KINDS",
    "RESERVED_PREFIX",
    "Aggregate",
    "Classes",
    "Effect",
    "Fields",
    "Form",
    "InputKind",
    "Instant",
    "LabelKind",
    "LabelLog",
    "LateLabel",
    "Names",
    "Source",
    "Table",
    "Timestamp",
    "View",
    "all_fields",
    "entity_columns",
    "is_usable",
    "settings_affecting",
]
