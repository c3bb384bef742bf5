"""The one LightningModule."""

from typing import Any

import torch
from lightning.fabric.utilities import move_data_to_device
from lightning.pytorch import LightningModule

from thetalab.optim import Solver
from thetalab.training.stopping import BestOnValidation


class Learner(LightningModule):
    """A Lightning step is one pass over the rows, which already lie on the model's device.

    The solver slices its own batches there. A DataLoader and a Lightning step for each would cost
    more than the arithmetic.
    """

    def __init__(self, solver: Solver, best: BestOnValidation | None) -> None:
        super().__init__()
        self.model = solver.objective.model
        self.solver, self.best = solver, best
        self.automatic_optimization = False
        self._logged = 0

    def train_dataloader(self) -> range:
        return range(self.solver.max_iter)

    def configure_optimizers(self) -> Solver:
        return self.solver

    def training_step(self, batch: int) -> None:
        optimizer: Any = self.optimizers()
        optimizer.step()

    def on_train_batch_end(self, *_: Any) -> None:
        while self._logged < len(self.solver.costs) - 1:  # after a resume, the earlier passes too
            self._logged += 1
            metrics = {"cost": self.solver.costs[self._logged]}
            if self.best is not None:
                metrics["val_error"] = self.best.errors[self._logged - 1]
            for logger in self.loggers:
                logger.log_metrics(metrics, step=self._logged)

    def snapshot(self) -> dict[str, Any]:
        """All that the next pass depends on, as tensors and plain values."""
        return {
            "model": self.model.state_dict(),
            "solver": self.solver.snapshot(),
            "best": None if self.best is None else self.best.snapshot(),
            "random": torch.get_rng_state(),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        place = self.solver.objective.rows.x.device
        self.model.load_state_dict(snapshot["model"])
        self.solver.restore(move_data_to_device(snapshot["solver"], place))
        if self.best is not None:
            self.best.restore(snapshot["best"])
        torch.set_rng_state(snapshot["random"])
