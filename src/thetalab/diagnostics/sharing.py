"""Fits that differ only in λ. A convex model has one optimum, so they may share their work."""

from collections.abc import Sequence

from thetalab.diagnostics.changes import default_optimizer
from thetalab.diagnostics.knobs import Optima, tuning_of
from thetalab.errors import UserError
from thetalab.models import Model, is_affine
from thetalab.optim import Rows
from thetalab.tasks import Job
from thetalab.training.result import FitResult


def fit_family(
    family: Sequence[tuple[Job, Model]],
    train: Rows,
    val: Rows | None,
    positive: int,
    optima: Optima,
) -> list[FitResult | UserError]:
    """Fit each job's model: together if its method can, and else from its neighbour's optimum."""
    job, results = family[0][0], dict[int, FitResult | UserError]()
    convex = {index: model for index, (_, model) in enumerate(family) if is_affine(model)}
    if default_optimizer(job) or job.optimizer.augment or len(convex) < len(family):
        convex = {}
    if convex:
        results |= tuning_of(job).fit_together(convex, train, optima)
    previous, strictness = None, {index: (-model.l1, -model.l2) for index, model in convex.items()}
    for index in sorted(convex, key=strictness.__getitem__) or range(len(family)):
        job, model = family[index]
        if index not in results:
            if previous is not None:
                model.to(previous.bias).load_state_dict(previous.state_dict())
            try:
                results[index] = job.fit(model, train, val, positive)
            except UserError as error:
                results[index] = error
                continue
        previous = convex.get(index)
    return [results[index] for index in range(len(family))]
