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
        states = zip(self._weights, self._means, self._squares, self._steps, strict=True)
        moved = [(weight, weight.grad, *state) for weight, *state in states if weight.grad is not None]
        if not moved:
            return
        weights, gradients, means, squares, steps = (list(tensors) for tensors in zip(*moved, strict=True))
        # The fused kernel gives each 65,536 weights one block of a GPU, and so leaves most of the card idle.
        compiled = torch.compiler.is_compiling()
        adamw(
            weights,
            gradients,
            means,
            squares,
            [],
            steps,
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
