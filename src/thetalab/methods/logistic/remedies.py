"""Logistic regression in a diagnosis."""

from collections.abc import Iterator, Mapping

from thetalab.diagnostics.study import Study
from thetalab.diagnostics.tuning import Optima, Probe, Tuning, polynomial_probes
from thetalab.methods.logistic.stack import fit_stacked
from thetalab.models import Logistic, Model
from thetalab.optim import Rows
from thetalab.training.result import FitResult


class LogisticTuning(Tuning):
    model = Logistic

    def fit_together(
        self, models: Mapping[int, Model], train: Rows, optima: Optima
    ) -> dict[int, FitResult]:
        logistic = {index: model for index, model in models.items() if isinstance(model, Logistic)}
        return fit_stacked(self.job, logistic, train, optima)

    @staticmethod
    def probes(study: Study) -> Iterator[Probe]:
        if study.classes:
            yield from polynomial_probes(study, "logistic")

    @staticmethod
    def advised(classes: bool, curved: bool) -> str | None:
        return "logistic regression" if classes and not curved else None
