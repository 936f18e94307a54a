"""The segment network: MLFM, with a numeric embedding in front of it."""

from torch import Tensor, nn

from .inputs import Bag
from .layers import Linear
from .mlfm import MLFM
from .numeric import numeric_embedding
from .shape import Shape

MOST_NUMERIC_FIELDS = 32  # more are mixed down to this many, since pairs grow with the square
MIXED_DIM = 4
LIST_LENGTH = 5.0  # the Euclidean length that each list's weights are scaled to


class SegmentNetwork(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        settings, count = shape.architecture, len(shape.numeric)
        assert settings.dim
        vectors, self.numeric = min(count, MOST_NUMERIC_FIELDS), None
        if count > vectors:
            self.numeric = nn.Sequential(
                numeric_embedding(settings, shape.numeric, shape.buckets, MIXED_DIM, 0.1),
                nn.Flatten(),
                Linear(count * MIXED_DIM, vectors * settings.dim),
                nn.Unflatten(1, (vectors, settings.dim)),
            )
        elif count:
            self.numeric = numeric_embedding(settings, shape.numeric, shape.buckets, settings.dim, 0.1)
        self.mlfm = MLFM(
            sum(shape.vocabularies),
            len(shape.vocabularies) - shape.lists,
            shape.labels,
            settings.dim,
            lists=shape.lists,
            groups=settings.list_groups,
            vectors=vectors,
            rank=settings.rank if settings.backbone == "mlfm_light" else None,
            interactions=settings.backbone != "lr",
        )

    @property
    def bias(self) -> Tensor:
        return self.mlfm.bias

    def forward(self, numeric: Tensor, ids: Tensor, lists: tuple[Bag, ...] = ()) -> Tensor:
        """Logits, (batch, labels)."""
        vectors = None if self.numeric is None else self.numeric(numeric)
        return self.mlfm(ids, tuple(map(_normalized, lists)), vectors)


def _normalized(bag: Bag) -> Bag:
    rows = bag.row_of_item()
    squares = bag.weights.new_zeros(bag.offsets.shape[0] - 1).index_add(0, rows, bag.weights.square())
    return bag._replace(weights=bag.weights * (LIST_LENGTH * (squares + 1e-12).rsqrt())[rows])
