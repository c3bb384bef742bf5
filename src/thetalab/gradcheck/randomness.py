"""The same random numbers for every evaluation, so that dropout keeps one mask."""

import random
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch


class RandomState:
    """The state of every generator a loss may draw from, as it was when first seen."""

    def __init__(self, devices: Iterable[torch.device]) -> None:
        self._saved: list[tuple[Callable[[Any], object], Any]] = []
        self._generators: list[torch.Generator] = []
        self.include(torch.default_generator)
        for device in devices:
            if device.type == "cuda":
                restore = partial(torch.cuda.set_rng_state, device=device)
                self._saved.append((restore, torch.cuda.get_rng_state(device)))
        self._saved.append((random.setstate, random.getstate()))
        if numpy := sys.modules.get("numpy"):
            name, key, *rest = numpy.random.get_state()
            # NumPy reads a list many times faster than its own array.
            self._saved.append((numpy.random.set_state, (name, key.tolist(), *rest)))

    def include(self, generator: torch.Generator) -> None:
        if not any(generator is known for known in self._generators):
            self._generators.append(generator)
            self._saved.append((generator.set_state, generator.get_state()))

    def rewind(self) -> None:
        for restore, state in self._saved:
            restore(state)
