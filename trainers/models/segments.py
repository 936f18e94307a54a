"""The segment network: MLFM, with a numeric embedding in front of it."""

from torch import Tensor, nn

from ..settings import MOST_NUMERIC_FIELDS
from .inputs import Bag
from .layers import Linear
from .mlfm import MLFM
from .network import Network
from .numeric import numeric_embedding
from .shape import Shape

MIXED_DIM = 4  # of each numeric field's embedding, before many are mixed down
NUMERIC_INIT_SCALE = 0.1
LIST_LENGTH = 5.0  # the Euclidean length that each list's weights are scaled to


class SegmentNetwork(Network):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        settings = shape.architecture
        self.numeric = _embed_numbers(shape) if shape.numeric else None
        self.mlfm = MLFM(
            ids=shape.ids,
            fields=len(shape.categorical),
            labels=shape.labels,
            dim=settings.dim,
            lists=len(shape.lists),
            groups=settings.list_groups,
            vectors=min(len(shape.numeric), MOST_NUMERIC_FIELDS),
            rank=settings.rank if settings.backbone == "mlfm_light" else None,
            interactions=settings.backbone != "lr",
        )

    @property
    def bias(self) -> Tensor:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.mlfm.bias

    def forward(self, numeric: Tensor, ids: Tensor, lists: tuple[Bag, ...] = ()) -> Tensor:
        """Compute the logits, as (batch, labels)."""
        vectors = None if self.numeric is None else self.numeric(numeric)
        return self.mlfm(ids, tuple(_normalized(bag) for bag in lists), vectors)


def _embed_numbers(shape: Shape) -> nn.Module:
    """Build a module from (batch, numeric fields) to (batch, at most MOST_NUMERIC_FIELDS, dim)."""
    dim = shape.architecture.dim
    if len(shape.numeric) <= MOST_NUMERIC_FIELDS:
        return numeric_embedding(shape, shape.numeric, dim=dim, init_scale=NUMERIC_INIT_SCALE)
    return nn.Sequential(
        numeric_embedding(shape, shape.numeric, dim=MIXED_DIM, init_scale=NUMERIC_INIT_SCALE),
        nn.Flatten(),
        Linear(len(shape.numeric) * MIXED_DIM, MOST_NUMERIC_FIELDS * dim),
        nn.Unflatten(1, (MOST_NUMERIC_FIELDS, dim)),
    )


def _normalized(bag: Bag) -> Bag:
    """Scale each row's weights to the length `LIST_LENGTH`."""
    rows = bag.row_of_item()
    batch = bag.offsets.shape[0] - 1
    squared_lengths = bag.weights.new_zeros(batch).index_add(0, rows, bag.weights.square())
    scales = LIST_LENGTH * (squared_lengths + 1e-12).rsqrt()
    return bag._replace(weights=bag.weights * scales[rows])
