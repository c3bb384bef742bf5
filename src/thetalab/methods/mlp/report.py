"""A network's hidden units in the report, and its remedies in a diagnosis."""

from collections.abc import Iterator

import numpy as np

from thetalab.diagnostics.changes import Changes
from thetalab.diagnostics.study import Study
from thetalab.diagnostics.tuning import (
    FEW_ROWS,
    Hyperparameter,
    Probe,
    Tuning,
    as_probe,
    same_kind_of_target,
)
from thetalab.models import MLP, Ensemble
from thetalab.report.page import Section, Subject, register
from thetalab.report.plots import gallery
from thetalab.tasks import Pipeline, members

MOST_UNITS = 32

_FEWEST_ROWS = 200  # with fewer, an ensemble seldom beats the quicker probes


@register("mlp")
def hidden_units(subject: Subject) -> Iterator[Section]:
    model, shape = subject.pipeline.model, subject.dataset.encoder.image_shape
    if not isinstance(model, MLP):
        return
    if shape and len(model.weights) > 1 and model.n_features == np.prod(shape):
        weights = model.weights[0].detach().cpu().numpy()
        units = np.sort(np.argsort(-np.linalg.norm(weights, axis=1))[:MOST_UNITS])
        text = (
            f"Input weights of the {len(units)} strongest of the first layer's {len(weights):,} "
            "units. In a grey picture, red pixels excite a unit and blue ones calm it."
        )
        titles = [f"unit {unit + 1}" for unit in units]
        yield Section("Hidden units", text, [gallery(weights[units], shape, titles, signed=True)])


class NetworkTuning(Tuning):
    model = MLP
    is_curved = True
    remark = "A network suits any m and n, but trains more slowly."

    def pinned(self, study: Study) -> Changes:
        """Where nothing is given, a new λ or optimizer would also change the number of members."""
        if "members" not in self.job.options or not members.leaves_network_open(self.job):
            return {}
        has_members = members.by_default(self.job, study.encoder)
        return {"model.members": members.MEMBERS if has_members else 1}

    def own_hyperparameters(self, study: Study, pipeline: Pipeline) -> Iterator[Hyperparameter]:
        if (hidden := pipeline.options.get("hidden_layer_sizes")) is None:
            return
        now = tuple(int(units) for units in np.atleast_1d(hidden))
        widths = (4, 32, 256) if max(now, default=0) < 256 else (8, 32, min(4 * max(now), 1024))
        widths = (8, 32, 128) if isinstance(pipeline.model, Ensemble) else widths
        sizes = [(units,) * max(len(now), 1) for units in widths]
        names = ("A smaller network", "A larger network")
        yield Hyperparameter(
            "model.hidden_layer_sizes", "hidden units", now, sizes, names, True, False
        )

    @staticmethod
    def probes(study: Study) -> Iterator[Probe]:
        few = study.n_train <= FEW_ROWS
        common = {"optimizer.max_iter": 40 if few else 20} | same_kind_of_target(study, "mlp")
        if members.is_table(study.encoder) and study.n_train >= _FEWEST_ROWS:
            if not members.by_default(job := study.job, study.encoder):
                given = [key for key, value in job.options.items() if value is not None]
                given = [key for key in given if key not in members.OF_THE_TARGET]
                unset = {f"model.{key}": None for key in given if job.model == "mlp"}
                ensemble = unset | as_probe(study, "mlp", members=members.MEMBERS)
                yield "An ensemble of networks on bins", ensemble | common
        elif not (study.classes and few):  # where a kernel is quicker
            network = as_probe(study, "mlp", hidden_layer_sizes=[64, 64], activation="relu", l2=0.1)
            yield "A network", network | common
