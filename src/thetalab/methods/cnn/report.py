"""A convolutional network's first filters in the report, and its remedies in a diagnosis."""

from collections.abc import Iterator

import numpy as np

from thetalab.diagnostics.changes import Grid
from thetalab.diagnostics.study import Study
from thetalab.diagnostics.tuning import Hyperparameter, Probe, Tuning, as_probe
from thetalab.models import CNN
from thetalab.report.page import Section, Subject, register
from thetalab.report.plots import gallery
from thetalab.tasks import Pipeline

MOST_FILTERS = 32


@register("cnn")
def first_filters(subject: Subject) -> Iterator[Section]:
    model = subject.pipeline.model
    assert isinstance(model, CNN)
    filters = next(model.parameters()).detach().permute(0, 2, 3, 1).cpu().numpy()
    rows = filters.reshape(len(filters), -1)
    shown = np.sort(np.argsort(-np.linalg.norm(rows, axis=1))[:MOST_FILTERS])
    text = (
        f"The {len(shown)} strongest of the first layer's {len(rows):,} filters. In a grey "
        "picture, red pixels excite a filter and blue ones calm it."
    )
    titles = [f"filter {number + 1}" for number in shown]
    yield Section("First filters", text, [gallery(rows[shown], filters.shape[1:], titles, True)])


class CNNTuning(Tuning):
    model = CNN
    is_curved = True

    def affordable_rows(self, study: Study) -> int:
        return 1000

    def default_grid(self, study: Study) -> Grid:
        return {"model.l2": [0.0, *self.l2_values()]}

    def l2_values(self) -> list[float]:
        return [0.3, 3.0]

    def own_hyperparameters(self, study: Study, pipeline: Pipeline) -> Iterator[Hyperparameter]:
        now = tuple(int(count) for count in np.atleast_1d(pipeline.options["channels"]))
        sizes = [tuple(max(round(share * count), 1) for count in now) for share in (1 / 3, 4 / 3)]
        names = ("A smaller network", "A larger network")
        yield Hyperparameter("model.channels", "channels", now, sizes, names, True, False)

    @staticmethod
    def probes(study: Study) -> Iterator[Probe]:
        if study.classes and study.encoder.image_shape and study.job.model != "cnn":
            small = as_probe(study, "cnn", channels=[8, 16, 32]) | {"optimizer.max_iter": 6}
            yield "A convolutional network", small
