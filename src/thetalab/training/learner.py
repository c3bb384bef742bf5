"""The one LightningModule."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from numbers import Integral
from typing import Any, cast

import numpy as np
import torch
from lightning.fabric.utilities import move_data_to_device
from lightning.pytorch import Callback, LightningDataModule, LightningModule
from lightning.pytorch.utilities.types import LRSchedulerConfigType, OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from thetalab.errors import UserError
from thetalab.linalg.precision import full_precision, widest_float
from thetalab.linalg.sparse import Matrix, dense
from thetalab.models import Model
from thetalab.models.base import overrides
from thetalab.optim import (
    LBFGS,
    ConjugateGradient,
    Newton,
    Objective,
    OptimizerOptions,
    Rows,
    Scheduler,
    Solver,
)
from thetalab.optim.distributed import ProcessGroup
from thetalab.optim.mini_batch import MiniBatch
from thetalab.optim.solver import candidates
from thetalab.randomness import generator
from thetalab.training.arguments import check_honoured
from thetalab.training.callbacks import Convergence, RunningAverage
from thetalab.training.data import Batch, RowsDataModule, as_rows, plan_for_loader, rows_in, with_x
from thetalab.training.devices import make_room_for, prepare
from thetalab.training.result import FitResult
from thetalab.training.scores import Scores

MakeSolver = Callable[[Objective, OptimizerOptions], Solver]

_NAMES: dict[object, str] = {LBFGS: "lbfgs", ConjugateGradient: "cg", Newton: "newton"}
_BATCH_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")


class Learner(LightningModule):
    """Minimises a model's J under any Trainer.

    A batch is `x`, `(x, y)`, `(x, y, weight)` or a dict with those keys.

    Args:
        model: The model, or `Custom(module, loss)`.
        optimizer: An optimizer's name, or a class from `torch.optim`.
        lr: A constant learning rate. Without one, a rate and its schedule are chosen.
        m: The number of training rows, which divides the penalty, where the loader does not say.
        scheduler: One of torch's schedulers, in place of that schedule.
        positive: Of two classes, the index of the one that the logged metrics are about.
        solver: What `optimizer` stands for, where the caller has chosen that already.
        **options: The other fields of `OptimizerOptions`, such as `compile=True`.

    Attributes:
        result: After a fit, a `FitResult` that says why it stopped.

    Examples:
        >>> from lightning import Trainer
        >>> from thetalab import DataModule, models
        >>> learner = Learner(models.Logistic(30, 2), "adam", lr=0.01)
        >>> trainer = Trainer(max_epochs=2, enable_progress_bar=False, enable_model_summary=False)
        >>> trainer.fit(learner, DataModule(name="breast_cancer"))
        >>> learner.result.iterations
        2
    """

    solver: Solver

    def __init__(
        self,
        model: Model,
        optimizer: str | type[Optimizer] = "auto",
        *,
        lr: float | None = None,
        m: int | None = None,
        scheduler: Scheduler | None = None,
        positive: int = 1,
        solver: MakeSolver | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if not isinstance(model, Model):
            raise UserError("Learner needs a Model. Wrap a module as models.Custom(module, loss).")
        if m is not None and not (isinstance(m, Integral) and m > 0):
            raise UserError(f"m must be a whole number above 0, not {m!r}.")
        optimizer = _NAMES.get(optimizer, optimizer)
        if not isinstance(optimizer, str):
            is_torchs = getattr(torch.optim, name := optimizer.__name__, None) is optimizer
            optimizer, options["algorithm"] = "auto", name if is_torchs else optimizer
        self.model, self.m, self.positive, self._make_solver = model, m, positive, solver
        self.options = OptimizerOptions(optimizer, lr, scheduler=scheduler, **options)
        given = options | {"optimizer": optimizer, "lr": self.options.lr, "m": m}
        self.save_hyperparameters(_plain_values(given | {"positive": positive}))

        self.result: FitResult | None = None
        self.validation_errors: list[float] = []
        #: `fit` turns these off where nobody would read the values.
        self.logs_steps = self.logs_metrics = True
        self._is_prepared = self._is_started = self._counts_rows = False
        self._scores: dict[int, Scores] = {}
        self._scheduler: LRScheduler | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        """Lightning notes the name of each hook that it calls, which needs no module's checks."""
        if name == "_current_fx_name":
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    def forward(self, x: Matrix) -> Tensor:
        return self.model(x)

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor | None:
        """J on the batch. A solver that takes its own gradients also makes its step here."""
        solver = self.solver
        if solver.is_automatic:
            loss = cast(MiniBatch, solver).loss(self._rows(batch))
        elif solver.takes_batches or self.trainer.is_last_batch:
            loss = self._solver_step(batch)
        else:
            return None  # the solver has gathered the rows, and steps once on all of them
        if self.logs_steps:
            self.log("train_loss", loss, batch_size=1)
        return loss

    def validation_step(self, batch: Batch, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self._score(batch, dataloader_idx)

    def test_step(self, batch: Batch, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self._score(batch, dataloader_idx)

    def predict_step(self, batch: Batch, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        with self._scoring_precision():
            return self.model.predict(self._rows(batch).x)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        solver, wanted = self.solver, self.solver.options.scheduler
        steps, per_epoch = self.plan_steps(self._batches_per_epoch())
        optimizer, config = solver.optimizer, dict[str, Any](interval="step")
        if wanted is not None:
            epochs = min(solver.max_iter, -(-steps // per_epoch)) if per_epoch < math.inf else None
            length = steps if wanted.interval == "step" else epochs or solver.max_iter
            self._scheduler = wanted.make(optimizer, length)
            config = {"interval": wanted.interval, "monitor": wanted.monitor}
        elif isinstance(solver, MiniBatch) and solver.is_automatic:
            self._scheduler = solver.own_scheduler()
        if self._scheduler is None:
            return {"optimizer": optimizer}
        config = {"scheduler": self._scheduler} | (config if solver.is_automatic else {})
        return {"optimizer": optimizer, "lr_scheduler": cast(LRSchedulerConfigType, config)}

    def configure_callbacks(self) -> list[Callback]:
        solvers = [self._make_solver] if self._make_solver else candidates(self.options, self.model)
        averages = any(getattr(solver, "average_memory", None) for solver in solvers)
        return [Convergence(), RunningAverage()] if averages else [Convergence()]

    def setup(self, stage: str) -> None:
        """Start the solver. It comes before DDP, as some parameters take their shape from rows."""
        if stage != "fit":
            return
        trainer, data = self.trainer, vars(self.trainer)["datamodule"]
        self.result, self.validation_errors, self._scheduler = None, [], None
        self._saved: dict[str, Any] | None = None
        self._given_precision: torch.dtype | None = None
        if not self._is_started:
            is_own = self._overrides("training_step", "configure_optimizers", *_BATCH_HOOKS)
            is_own |= data is not None and overrides(data, LightningDataModule, _BATCH_HOOKS)
            options = replace(self.options, lr=self.hparams.get("lr"))
            plan = plan_for_loader(trainer, self.model, options, self.m, is_own)
            self._is_prepared |= bool(len(plan.objective.rows))
            self._given_precision = plan.precision
            self._start(plan.name, plan.solver, plan.objective, plan.options)
        solver, self._is_started = self.solver, False
        check_honoured(trainer, self.optimizer_name, solver)
        if not self._overrides("training_step", "configure_optimizers"):
            self.automatic_optimization = solver.is_automatic
        if solver.costs and not math.isfinite(solver.costs[0]):
            solver.refuse_nan()

    def start_on(self, objective: Objective) -> Solver:
        """Start the given `solver` on prepared rows, so that a Trainer can be told its epochs."""
        assert self._make_solver is not None
        self._is_prepared = self._is_started = True
        self._start(self.options.name, self._make_solver, objective, self.options)
        return self.solver

    def teardown(self, stage: str) -> None:
        if stage == "fit":
            self.model.to(dtype=self._given_precision)
            for module in () if self.solver.takes_batches else self._dropouts:
                module.train()

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        if not (self.trainer.training and (transforms := self.solver.options.augment)):
            return batch
        from thetalab.training.augment import distorted, image_layout_of  # torchvision loads slowly

        rows, held = self._rows(batch), self.solver.objective.rows
        image_layout = image_layout_of(
            held if len(held) else rows, getattr(self.model, "image_shape", None)
        )
        seed = int(torch.randint(2**31, (), generator=generator())) + self.global_rank
        return with_x(batch, dense(distorted(rows, image_layout, transforms, seed).x))

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> int | None:
        if isinstance(solver := self.solver, MiniBatch):
            objective = solver.objective
            counts = self._counts_rows and not self.current_epoch
            if (counts or not len(objective.rows)) and rows_in(batch) is not None:
                if counts:  # as in online learning, the rows so far divide the penalty
                    objective.count += len(self._rows(batch)) * objective.group.size
                    objective.m = objective.count
                if not len(objective.rows):
                    self._start_from(self._rows(batch), solver)
            if not (self.global_step or batch_idx) and len(objective.rows):
                self._fit_gradient_scale(solver)
            solver.begin_epoch()
        return None

    def on_train_epoch_end(self) -> None:
        self._step_scheduler("epoch")

    def on_validation_epoch_end(self) -> None:
        error = self._log_scores("val")
        if error is not None and self.trainer.state.fn == "fit":
            self.validation_errors += [] if self.trainer.sanity_checking else [error]

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["is_prepared"] = self._is_prepared
        if "solver" in vars(self) and self.solver.checkpointed is not None:
            checkpoint["learner"] = {
                "solver": self.solver.state_dict(),
                "count": self.solver.objective.count,
                "validation_errors": self.validation_errors,
                "random": generator().get_state(),
            }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        make_room_for(checkpoint["state_dict"], self)
        self._is_prepared = checkpoint.get("is_prepared", True)
        if "solver" in vars(self) and self.trainer.state.fn == "fit":
            if "learner" not in checkpoint:
                name = self.optimizer_name
                raise UserError(f"optimizer={name} cannot go on from this checkpoint.")
            self._saved = checkpoint["learner"]

    def on_fit_start(self) -> None:
        """The solver's state follows the weights, which Lightning has restored by now."""
        if (state := self._saved) is not None:
            device, wide = self.solver.device, widest_float(self.solver.device)
            saved = {  # it may come from a device that has float64, and go on where there is none
                name: value.to(wide) if getattr(value, "dtype", None) == torch.float64 else value
                for name, value in state["solver"].items()
            }
            self.solver.load_state_dict(move_data_to_device(saved, device))
            if self._counts_rows:
                self.solver.objective.count = self.solver.objective.m = state["count"]
            self.validation_errors = state["validation_errors"]
            generator().set_state(state["random"].cpu())

    def plan_steps(self, batches: float) -> tuple[float, float]:
        """The steps of the fit and of an epoch of this many batches, over which schedules run."""
        trainer, solver = self.trainer, self.solver
        per_epoch = float(np.ceil(batches / trainer.accumulate_grad_batches))
        limit = trainer.max_steps if trainer.max_steps > 0 else math.inf
        steps = min(solver.max_iter * per_epoch, limit)
        if isinstance(solver, MiniBatch):
            source = vars(trainer)["datamodule"] or trainer.train_dataloader
            solver.plan(steps, getattr(source, "batch_size", None) or math.inf)
        return steps, per_epoch

    def log_for_epoch(self, values: dict[str, float]) -> None:
        """Each value is already that of all processes, so Lightning need not reduce it."""
        for name, value in values.items():
            self.log(
                name,
                torch.tensor(value, dtype=widest_float(self.device)),
                prog_bar=name in ("cost", "val_error"),
                on_step=False,
                on_epoch=True,
                add_dataloader_idx=False,
                batch_size=1,
                rank_zero_only=True,
            )

    @property
    def group(self) -> ProcessGroup:
        return ProcessGroup(self.global_rank, self.trainer.world_size)

    def _overrides(self, *methods: str) -> bool:
        return any(getattr(type(self), name) is not getattr(Learner, name) for name in methods)

    def _start(
        self, name: str, make: MakeSolver, objective: Objective, options: OptimizerOptions
    ) -> None:
        self.optimizer_name, self._counts_rows = name, not objective.count
        # A step on all rows needs J to be the same each time.
        self._dropouts = [m for m in self.modules() if isinstance(m, nn.Dropout) and m.training]
        for module in () if getattr(make, "takes_batches", True) else self._dropouts:
            module.eval()
        self.solver = make(objective, options)

    def _rows(self, batch: Batch) -> Rows:
        """The batch in the model's precision."""
        rows, like = as_rows(batch), next(self.model.parameters())
        is_ready = rows is batch and isinstance(vars(self.trainer)["datamodule"], RowsDataModule)
        return rows if is_ready else rows.to(like.device, like.dtype)

    def _batches_per_epoch(self) -> float:
        solver, objective = self.solver, self.solver.objective
        if not isinstance(solver, MiniBatch):
            return 1
        if objective.is_complete and objective.rows.stream is not None:  # which has no length
            size = solver.rows_per_step(objective.count, solver.device, solver.options)
            return math.ceil(objective.count / size)
        _ = self.trainer.estimated_stepping_batches  # which has Lightning count the batches
        return self.trainer.num_training_batches or 1

    @torch.no_grad()
    def _start_from(self, first: Rows, solver: MiniBatch) -> None:
        """Where no rows are held, the model's scaling and the rate come from the first batch."""
        solver.objective.rows = replace(first, stream=solver.objective.rows.stream)
        if solver.is_automatic and not solver.options.batch_size:
            solver.batch_size = len(first) * self.group.size
        if not self._is_prepared:
            prepare(self.model, first, self.group)
            self._is_prepared = True
        schedulers = [config.scheduler for config in self.trainer.lr_scheduler_configs]
        if solver.awaits_trial and self._scheduler in [None, *schedulers]:  # not under lr_find
            stand_in = solver.rate
            solver.scale_rate(factor := solver.choose_rate() / stand_in)
            if rates := getattr(self._scheduler, "base_lrs", None):
                rates[:] = [factor * rate for rate in rates]

    def _fit_gradient_scale(self, solver: MiniBatch) -> None:
        """float16's scaler expects a loss near 1, but a regression's is in the target's units.

        Its gradients would vanish, or overflow and cost dozens of skipped updates.
        """
        if (scaler := getattr(self.trainer.precision_plugin, "scaler", None)) is None:
            return
        unit, state = max(self.group.gather(solver.gradient_unit())), scaler.state_dict()
        if state and 0 < unit < math.inf:
            scale = state["scale"] / 2 ** round(math.log2(4 * unit))
            scaler.load_state_dict(state | {"scale": scale})

    @torch.compiler.disable  # a solver branches on values at every turn
    def _solver_step(self, batch: Batch) -> Tensor:
        cost = self.solver.update(cast(Optimizer, self.optimizers()), self._rows(batch))
        self._step_scheduler("step")
        return torch.tensor(cost, dtype=torch.float64)

    def _step_scheduler(self, interval: str) -> None:
        """Lightning leaves this to the module under manual optimization."""
        wanted, scheduler = self.solver.options.scheduler, self._scheduler
        if self.solver.is_automatic or not wanted or not scheduler or wanted.interval != interval:
            return
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()
        elif (value := self.trainer.callback_metrics.get(wanted.monitor)) is not None:
            scheduler.step(value)
        elif self.solver.epochs > 1:
            raise UserError(f"The scheduler watches {wanted.monitor}, which is not logged.")

    @torch.compiler.disable  # it reads values back, and adds them up in NumPy
    def _score(self, batch: Batch, loader: int) -> None:
        if loader not in self._scores:
            self._scores[loader] = Scores(self.model, self.positive, self.logs_metrics)
        with self._scoring_precision():
            self._scores[loader].add(self._rows(batch))

    def _scoring_precision(self) -> AbstractContextManager[object]:
        """A regression is scored as it will be used: rounding would add to a small error."""
        model = self.model
        return full_precision(self.device, "regression" in model.tasks and not model.n_classes)

    def _log_scores(self, stage: str) -> float | None:
        """Returns the first loader's error. Of several, each also logs under Lightning's suffix."""
        scores, self._scores = self._scores, {}
        loaders = sorted({index for some in self.group.gather([*scores]) for index in some})
        empty = Scores(self.model, self.positive, self.logs_metrics)
        found = {index: scores.get(index, empty).over(self.group) for index in loaders}
        for index, values in found.items():
            suffixes = [""] * (index == 0) + [f"/dataloader_idx_{index}"] * (loaders != [0])
            self.log_for_epoch({f"{stage}_{k}{s}": v for k, v in values.items() for s in suffixes})
        return found[0]["error"] if 0 in found else None


def _plain_values(values: dict[str, Any]) -> dict[str, Any]:
    """Those that a checkpoint can hold under `weights_only`."""

    def is_plain(value: object) -> bool:
        if isinstance(value, dict | list | tuple):
            return all(map(is_plain, value.values() if isinstance(value, dict) else value))
        return value is None or type(value) in (bool, int, float, str)

    unwrapped = {k: v.item() if isinstance(v, np.generic) else v for k, v in values.items()}
    return {name: value for name, value in unwrapped.items() if is_plain(value)}
