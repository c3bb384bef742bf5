"""The same random numbers for every evaluation, so that dropout keeps one mask."""

import random
import sys
from collections.abc import Callable, Iterable
from functools import partial

import torch


class RandomState:
    """The state of every generator a loss may draw from, as it was when first seen."""

    def __init__(self, devices: Iterable[torch.device]) -> None:
        self._rewinds: list[Callable[[], object]] = [partial(random.setstate, random.getstate())]
        self._generators: list[torch.Generator] = []
        self.include(torch.default_generator)
        for device in devices:
            if device.type == "cuda":
                state = torch.cuda.get_rng_state(device)
                self._rewinds.append(partial(torch.cuda.set_rng_state, state, device))
        if numpy := sys.modules.get("numpy"):
            self._rewinds.append(partial(numpy.random.set_state, numpy.random.get_state()))

    def include(self, generator: torch.Generator) -> None:
        if not any(generator is known for known in self._generators):
            self._generators.append(generator)
            self._rewinds.append(partial(generator.set_state, generator.get_state()))

    def rewind(self) -> None:
        for rewind in self._rewinds:
            rewind()
