"""Everything that one training run was asked to do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

from thetalab.data import DataOptions
from thetalab.errors import UserError
from thetalab.features import FeatureOptions
from thetalab.models import Model
from thetalab.optim import OptimizerOptions, Rows
from thetalab.training.arguments import reconciled
from thetalab.training.devices import new_model
from thetalab.training.result import FitResult

if TYPE_CHECKING:  # prediction must not wait for Lightning
    from lightning.pytorch import Callback
    from lightning.pytorch.loggers import Logger

    from thetalab.training.checkpoints import Checkpoints
    from thetalab.training.cluster import Cluster


@runtime_checkable
class Searches(Protocol):
    """A model that is trained by fitting other models, and choosing among them."""

    #: Plain data for result.json.
    findings: dict[str, Any]

    def search(self, job: "Job", train: Rows, validation: Rows | None, positive: int) -> FitResult:
        """Takes the place of `Job.fit`."""

    def chosen(self) -> dict[str, Any]:
        """The options that build it as the search left it."""


@dataclass(frozen=True)
class Job:
    model: str
    #: The model's options. Those left out take its defaults.
    options: dict[str, Any] = field(default_factory=dict)
    optimizer: OptimizerOptions = field(default_factory=OptimizerOptions)
    data: DataOptions = field(default_factory=DataOptions)
    features: FeatureOptions = field(default_factory=FeatureOptions)
    device: str = "auto"
    seed: int = 0
    #: With two classes: a number, or a rule for choosing one on validation rows.
    threshold: float | str | None = None
    #: Whether the saved model is trained again on every row, once it has been scored.
    refit: bool | Literal["auto"] = "auto"
    #: Whether it is also scored on new values of an id that repeats, and on later dates.
    other_splits: bool = True
    #: Whether its rows are to be divided again and again, as in a diagnosis.
    is_studied: bool = False
    #: Whether it is one of several jobs that are compared on their validation rows.
    is_compared: bool = False
    #: Arguments for Lightning's Trainer.
    trainer: dict[str, Any] = field(default_factory=dict)
    #: What makes each callback. Callbacks have state, so every fit gets its own.
    callbacks: Sequence[Callable[[], "Callback"]] = ()
    #: A task that makes several fits gives these to the one that it keeps.
    loggers: Sequence["Logger"] = ()
    #: The other processes that take part in its fits, and what saves their progress.
    cluster: "Cluster | None" = None
    checkpoints: "Checkpoints | None" = None
    #: Takes a line for each step of a long search.
    progress: Callable[[str], None] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.refit, bool) and self.refit != "auto":
            raise UserError(f"refit must be auto, true or false, not {self.refit!r}.")
        if not isinstance(self.other_splits, bool):
            raise UserError(f"other_splits must be true or false, not {self.other_splits!r}.")
        settled = reconciled(self.optimizer, self.device, self.trainer)
        for name, value in zip(("optimizer", "device", "trainer"), settled, strict=True):
            object.__setattr__(self, name, value)

    @property
    def wants_refit(self) -> bool:
        """A model that has not seen the latest rows is no use for the next ones."""
        return bool(self.data.time) if self.refit == "auto" else self.refit

    def quiet(self, **changes: Any) -> "Job":
        """For a fit on the side: in this process, unwatched, and never saved."""
        alone = replace(self, trainer={}, callbacks=(), loggers=(), cluster=None, checkpoints=None)
        return replace(alone, **changes)

    def without_validation(self) -> "Job":
        """Without whatever it asks for that stops or steers a fit by validation rows."""
        from lightning.pytorch.callbacks import EarlyStopping
        from torch.optim.lr_scheduler import ReduceLROnPlateau

        def stops_by_them(callback: "Callback") -> bool:
            return isinstance(callback, EarlyStopping) and callback.monitor.startswith("val_")

        options, callbacks = self.optimizer, self.callbacks
        if options.early_stopping:
            options = replace(options, early_stopping=None)
        if (
            (plan := options.scheduler)
            and plan.kind is ReduceLROnPlateau
            and plan.monitor != "cost"
        ):
            on_cost = replace(plan, monitor="cost", arguments=plan.arguments | {"mode": "min"})
            options = replace(options, scheduler=on_cost)
        if len(kept := [make for make in callbacks if not stops_by_them(make())]) < len(callbacks):
            callbacks = kept
        return replace(self, optimizer=options, callbacks=callbacks)

    def new_model(self, n_features: int, n_classes: int | None) -> Model:
        return new_model(self.model, n_features, n_classes, self.seed, **self.options)

    def fit(
        self, model: Model, train: Rows, validation: Rows | None = None, positive: int = 1
    ) -> FitResult:
        from thetalab.training.fit import fit

        if isinstance(model, Searches):
            return model.search(self, train, validation, positive)
        return fit(
            model,
            train,
            self.optimizer,
            validation=validation,
            device=self.device,
            seed=self.seed,
            positive=positive,
            trainer=self.trainer,
            loggers=self.loggers,
            callbacks=[make() for make in self.callbacks],
            cluster=self.cluster,
            checkpoints=self.checkpoints,
        )
