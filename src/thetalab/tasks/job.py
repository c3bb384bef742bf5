"""Everything that one training run was asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from thetalab.data import DataOptions
from thetalab.features import FeatureOptions
from thetalab.models import Model, model_class
from thetalab.optim import OptimizerOptions, Rows
from thetalab.training.devices import seeded
from thetalab.training.result import FitResult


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
    #: Lightning's. A task that makes several fits gives the loggers to the one that it keeps.
    loggers: Sequence[Any] = ()
    callbacks: Sequence[Any] = ()
    #: The other processes that take part in its fits, and what saves their progress.
    cluster: Any = None
    checkpoints: Any = None

    def new_model(self, n_features: int, n_classes: int | None) -> Model:
        with seeded(self.seed):
            return model_class(self.model)(n_features, n_classes, **self.options)

    def fit(self, model: Model, train: Rows, validation: Rows | None = None) -> FitResult:
        from thetalab.training.fit import fit  # prediction must not wait for Lightning

        return fit(
            model,
            train,
            self.optimizer,
            validation=validation,
            device=self.device,
            seed=self.seed,
            loggers=self.loggers,
            callbacks=self.callbacks,
            cluster=self.cluster,
            checkpoints=self.checkpoints,
        )
