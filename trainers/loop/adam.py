"""AdamW (Loshchilov and Hutter, 2019), with torch's arithmetic and a state that is the same on every device.

torch's optimizer class saves options that suit one device only, and takes the same kernel whether compiled or not.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class Adam:
    def __init__(self, weights: Sequence[Tensor], rate: float, decay: float) -> None:
        self._weights = list(weights)
        self._rate = rate
        self._decay = decay
        self._means = [torch.zeros_like(weight) for weight in weights]
        self._squares = [torch.zeros_like(weight) for weight in weights]
        self._steps = [weight.new_zeros(()) for weight in weights]

    def step(self) -> None:
        """Update the weights that have a gradient."""
        moved = [index for index, weight in enumerate(self._weights) if weight.grad is not None]
        if not moved:
            return
        weights = [self._weights[index] for index in moved]
        # The fused kernel gives each 65,536 weights one block of a GPU, and so leaves most of the card idle.
        compiled = torch.compiler.is_compiling()
        adamw(
            params=weights,
            grads=[weight.grad for weight in weights if weight.grad is not None],
            exp_avgs=[self._means[index] for index in moved],
            exp_avg_sqs=[self._squares[index] for index in moved],
            max_exp_avg_sqs=[],
            state_steps=[self._steps[index] for index in moved],
            fused=not compiled,
            foreach=compiled,
            capturable=compiled or weights[0].is_cuda,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self._rate,
            weight_decay=self._decay,
            eps=1e-8,
            maximize=False,
        )

    def state(self) -> list[Tensor]:
        return [*self._means, *self._squares, *self._steps]
