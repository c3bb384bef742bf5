"""The one LightningModule."""

from typing import Any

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

    def train_dataloader(self) -> range:
        return range(self.solver.max_iter)

    def configure_optimizers(self) -> Solver:
        return self.solver

    def training_step(self, batch: int) -> None:
        optimizer: Any = self.optimizers()
        optimizer.step()

    def on_train_batch_end(self, *_: Any) -> None:
        for logger in self.loggers:
            metrics = {"cost": self.solver.costs[-1]}
            if self.best is not None:
                metrics["val_error"] = self.best.errors[-1]
            logger.log_metrics(metrics, step=len(self.solver.costs) - 1)
