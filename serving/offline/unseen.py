"""Notices an input whose values a version mostly does not know, as when a file spells them in another way."""

from dataclasses import dataclass, field

import polars as pl

from ...features.encoding.hashing import hash_column
from ...trainers.bundle import Bundle
from ...trainers.profile import UNSEEN

SAMPLE_ROWS = 2000  # of each block
MARGIN = 0.1  # above the holdout's share, since an input such as a user's id may always be mostly unseen


@dataclass
class _Count:
    values: float = 0
    unseen: float = 0
    example: str | None = None


@dataclass
class UnseenKeys:
    """Running counts for each categorical or list input. Missing values do not count."""

    bundle: Bundle
    _counts: dict[str, _Count] = field(default_factory=dict)

    def add(self, typed: pl.DataFrame) -> None:
        """Count a block of the rows that are scored."""
        fields = self.bundle.fields
        encoder = self.bundle.encoder
        sample = typed.sample(SAMPLE_ROWS, seed=0) if len(typed) > SAMPLE_ROWS else typed
        for name in (*fields.categorical, *fields.lists):
            keys = sample[name].explode().struct["key"] if name in fields.lists else sample[name]
            keys = keys.drop_nulls()
            if keys.is_empty():
                continue
            is_unseen = encoder.unseen_keys(name, hash_column(keys))
            rows_per_sampled_row = len(typed) / len(sample)
            count = self._counts.setdefault(name, _Count())
            count.values += rows_per_sampled_row * len(keys)
            count.unseen += rows_per_sampled_row * is_unseen.sum()
            if count.example is None and is_unseen.any():
                count.example = keys[int(is_unseen.argmax())]

    def warnings(self) -> list[str]:
        """Give a sentence for each input of which most values are unseen, and clearly more than in the holdout."""
        sentences = []
        for name, count in self._counts.items():
            share = count.unseen / count.values
            if share > max(0.5, self._unseen_share_in_holdout(name) + MARGIN):
                sentences.append(
                    f'{share:.0%} of the values of "{name}" were rare or unseen in training, such as '
                    f'"{str(count.example)[:60]}", so the model cannot tell them apart. '
                    "Write them as the model's source does, or train on newer data."
                )
        return sentences

    def _unseen_share_in_holdout(self, name: str) -> float:
        # The histogram's bins are: missing, unseen, and then those of known keys.
        bins = self.bundle.manifest.profile.fields.get(name, [])
        values = sum(bins[UNSEEN:])
        return bins[UNSEEN] / values if values else 0
