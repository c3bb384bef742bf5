"""Linear regression in a diagnosis."""

from collections.abc import Iterator

from thetalab.diagnostics.study import Study
from thetalab.diagnostics.tuning import Probe, Tuning, polynomial_probes
from thetalab.models import Linear


class LinearTuning(Tuning):
    model = Linear

    @staticmethod
    def probes(study: Study) -> Iterator[Probe]:
        if not study.classes:
            yield from polynomial_probes(study, "linear")

    @staticmethod
    def advised(classes: bool, curved: bool) -> str | None:
        if classes:
            return None
        return "polynomial terms" if curved else "regularised linear regression"
