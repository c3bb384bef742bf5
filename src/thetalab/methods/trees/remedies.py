"""What `diagnose` and `select` try on boosted trees."""

from collections.abc import Iterator

from thetalab.diagnostics.changes import Grid
from thetalab.diagnostics.study import Study
from thetalab.diagnostics.tuning import Hyperparameter, Tuning
from thetalab.models import Trees
from thetalab.tasks import Pipeline

_DEPTHS = [1, 3, 5, 7]


class TreesTuning(Tuning):
    model = Trees
    is_curved = True

    def default_grid(self, study: Study) -> Grid:
        return {"model.depth": _DEPTHS}

    def l2_values(self) -> list[float]:
        return [0.1, 1.0, 10.0]

    def own_hyperparameters(self, study: Study, pipeline: Pipeline) -> Iterator[Hyperparameter]:
        now, names = pipeline.options["depth"], ("Shallower trees", "Deeper trees")
        yield Hyperparameter("model.depth", "depth", now, _DEPTHS, names, True, False)
