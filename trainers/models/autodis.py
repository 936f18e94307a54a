"""AutoDis (Guo et al.): a number's embedding is a soft choice among its field's meta-embeddings.

>>> AutoDis(fields=3, dim=8)(torch.rand(32, 3)).shape  # values in [0, 1]; NaN is missing
torch.Size([32, 3, 8])
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..settings import Aggregation

PAPER_TEMPERATURE = 1e-3
STRIDE = 30.0  # the steps of a field together move as far as this many own parts
LOWEST_LOGIT = -30.0  # under the largest. Lower ones give denormal weights, which are very slow on a CPU.


class AutoDis(nn.Module):
    """`buckets` (H) and `temperature` (τ) are one value, or one per field.

    The printed form, `paper=True`, has logits `w·x / τ`, whose order is the same for every x > 0.
    The default adds an offset: `(2·c·x − c²) / τ` is largest at the centre c nearest to x, so the
    buckets tile [0, 1] from the start. Slope and offset then learn corrections, outside the 1/τ.
    Each of its meta-embeddings is a part of its own plus a running sum of steps, so that what one
    bucket learns reaches its neighbours, and a large H does not overfit.
    """

    centres: Tensor
    temperature: Tensor
    padding: Tensor
    stride: Tensor

    def __init__(
        self,
        fields: int,
        dim: int,
        buckets: int | Sequence[int] = 20,
        temperature: float | Sequence[float | None] | None = None,
        aggregation: Aggregation = "weighted_average",
        top_k: int = 3,
        paper: bool = False,
        init_scale: float = 0.01,
    ) -> None:
        super().__init__()
        field_buckets = [buckets] * fields if isinstance(buckets, int) else list(buckets)
        asked = temperature if isinstance(temperature, Sequence) else [temperature] * fields
        temperatures = [
            tau or _default_temperature(count, paper=paper) for tau, count in zip(asked, field_buckets, strict=True)
        ]
        self.paper = paper
        # How many buckets a hard choice takes. 0 means the softmax's weighted average.
        self.hard_choices = {"weighted_average": 0, "max": 1, "top_k_sum": min([top_k, *field_buckets])}[aggregation]

        # Fields with fewer buckets are padded to the largest H, and `padding` gives those buckets no weight.
        most_buckets = max(field_buckets, default=2)
        counts = torch.tensor(field_buckets).view(fields, 1, 1)
        bucket = torch.arange(most_buckets).view(1, -1, 1)
        exists = bucket < counts  # (fields, H, 1), as are `centres`, `padding`, `stride`, `slope` and `offset`
        self.register_buffer("centres", bucket / (counts - 1), persistent=False)
        self.register_buffer("temperature", torch.tensor(temperatures).view(fields, 1, 1), persistent=False)
        self.register_buffer("padding", torch.where(exists, 0.0, -1e30), persistent=False)
        self.register_buffer("stride", exists * STRIDE / counts, persistent=False)

        self.slope = nn.Parameter(torch.randn_like(self.centres) * (0.01 if paper else 0))  # the paper's w
        self.offset = None if paper else nn.Parameter(torch.zeros_like(self.centres))
        # Each meta-embedding is its own part plus the running sum of the steps. Both are (fields, H, dim).
        self.own = nn.Parameter(torch.randn(fields, most_buckets, dim) * init_scale)
        self.steps = None if paper else nn.Parameter(torch.randn_like(self.own) * init_scale)
        self.missing = nn.Parameter(torch.randn(fields, dim) * init_scale)

    def forward(self, x: Tensor) -> Tensor:
        """(batch, fields) -> (batch, fields, dim)."""
        # 1/τ magnifies rounding, so this layer stays in float32 under mixed precision.
        with torch.autocast(x.device.type, enabled=False):
            present = self.weights(x.nan_to_num()).transpose(1, 2) @ self.meta_embeddings()  # eq. 8, 9 or 10
            return torch.where(x.isnan().unsqueeze(-1), self.missing, present.transpose(0, 1))

    def meta_embeddings(self) -> Tensor:
        """Give each bucket's vector, as (fields, H, dim)."""
        if self.steps is None:
            return self.own
        running_sum = (self.steps * self.stride).cumsum(1)
        return self.own + running_sum - running_sum[:, -1:] / 2  # the last term centres the sum on zero

    def weights(self, x: Tensor) -> Tensor:
        """(batch, fields) -> (fields, H, batch). The batch comes last, where the softmax vectorizes best."""
        if self.offset is None:
            slope = self.slope / self.temperature  # eq. 5
            offset = self.padding
        else:
            slope = 2 * self.centres / self.temperature + self.slope
            offset = self.offset - self.centres.square() / self.temperature + self.padding
        logits = torch.addcmul(offset, slope, x.t().contiguous().unsqueeze(1))
        if self.hard_choices:
            hard = torch.zeros_like(logits).scatter(1, logits.topk(self.hard_choices, dim=1).indices, 1.0)
            if not self.training:
                return hard
            soft = logits.softmax(1)
            return hard + (soft - soft.detach())  # a hard choice has no gradient, so it borrows the soft one's
        below_largest = logits - logits.detach().amax(1, keepdim=True)
        return below_largest.clamp(min=LOWEST_LOGIT).softmax(1)  # eq. 6


def _default_temperature(buckets: int, *, paper: bool) -> float:
    """Choose τ so that a value's weights are a bell curve whose standard deviation is one bucket."""
    return PAPER_TEMPERATURE if paper else 2 / (buckets - 1) ** 2
