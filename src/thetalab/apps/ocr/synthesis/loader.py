"""Drawing the training batches, in a DataLoader's worker processes where cores are spare."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from thetalab.apps.ocr.synthesis import worker
from thetalab.apps.ocr.synthesis.batches import Batch, Synthesiser
from thetalab.apps.ocr.synthesis.fonts import Font
from thetalab.apps.ocr.synthesis.painting import grey_backgrounds


@dataclass
class SyntheticBatches(Dataset[Batch]):
    """A batch depends on its key alone, an epoch's seed and a place in it, whoever draws it."""

    #: The stage and the size of each batch in an epoch.
    plan: list[tuple[str, int]]
    fonts: list[Font]
    made_up_fonts: int
    n_backgrounds: int
    seed: int

    @cached_property
    def backgrounds(self) -> Tensor:
        """Each worker draws its own, since a container's shared memory may not hold them."""
        return grey_backgrounds(self.n_backgrounds, f"{self.seed} backgrounds")

    def __getitem__(self, key: tuple[int | None, int]) -> Batch:
        stage, size = self.plan[key[1]]
        maker = Synthesiser(self.fonts, self.backgrounds, str(key), self.made_up_fonts)
        batch: Batch = getattr(maker, f"for_{stage}")(size)
        return batch


class EpochLoader(DataLoader[Batch]):
    """Its workers last from one epoch to the next, and keep the glyphs that they have traced."""

    def __init__(self, batches: SyntheticBatches, workers: int) -> None:
        self._places, self._keys = range(len(batches.plan)), list[tuple[int | None, int]]()
        super().__init__(
            batches,
            batch_size=None,
            sampler=self._keys,
            num_workers=workers,
            worker_init_fn=worker.ignore_signals,  # again, as torch sets a handler of its own
            # Windows has no other way, and a fork is unsafe in a process with threads or CUDA.
            multiprocessing_context="spawn" if workers else None,
            persistent_workers=workers > 0,
            generator=torch.Generator(),  # or it would draw from torch's global one
        )

    def epoch(self, seed: int | None) -> Iterator[Batch]:
        self._keys[:] = [(seed, place) for place in self._places]
        # A spawned process first runs the main script, which must not be the user's over again.
        main, sys.modules["__main__"] = sys.modules["__main__"], worker
        try:
            return iter(self)
        finally:
            sys.modules["__main__"] = main
