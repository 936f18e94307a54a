"""Runs independent parts of a step at the same time on a GPU, where each alone would leave most of the card idle."""

from collections.abc import Callable, Sequence

import torch


class SideBySide:
    """Calls each part on a CUDA stream of its own, and joins them. On a CPU, it calls them in turn.

    No part may read what another writes. The calling stream allocates nothing until they are joined, so a tensor
    that a part frees is not reused while that part still reads it.
    """

    def __init__(self, device: torch.device, parts: int) -> None:
        self._streams = [torch.cuda.Stream() for _ in range(parts)] if device.type == "cuda" else []

    def __call__(self, parts: Sequence[Callable[[], None]]) -> None:
        if not self._streams:
            for part in parts:
                part()
            return
        caller = torch.cuda.current_stream()
        for part, stream in zip(parts, self._streams, strict=True):
            stream.wait_stream(caller)
            with torch.cuda.stream(stream):
                part()
        for stream in self._streams:
            caller.wait_stream(stream)
