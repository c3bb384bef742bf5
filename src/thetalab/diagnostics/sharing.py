"""Fits that differ only in λ. A convex model has one optimum, so they may share their work."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from thetalab.diagnostics.changes import default_optimizer
from thetalab.diagnostics.stack import Stack
from thetalab.errors import UserError
from thetalab.models import AffineModel
from thetalab.optim import Rows
from thetalab.tasks import Job
from thetalab.training.result import FitResult

_FEWEST_STACKED = 3
_WORTH_IT_ALONE = range(128, 2048)  # weights for which a Hessian is affordable, but dear


def fit_family(
    family: Sequence[tuple[Job, Any]], train: Rows, val: Rows, optima: dict[str, Any]
) -> list[FitResult | UserError]:
    """Fit each job's model: in a stack where one will do, and else from its neighbour's optimum.

    `optima` carries a stack's weights from one fold to the next, where they are a close start.
    """
    job, first = family[0]
    convex = isinstance(first, AffineModel) and not default_optimizer(job)
    models = {index: model for index, (_, model) in enumerate(family)}
    results: dict[int, FitResult | UserError] = (
        {**_stacked(job, models, train, optima)} if convex else {}
    )
    previous: Any = None
    for index in sorted(models, key=lambda index: -models[index].l2 if convex else 0):
        job, model = family[index]
        if index not in results:
            if convex and previous is not None:
                model.to(previous.bias).load_state_dict(previous.state_dict())
            try:
                results[index] = job.fit(model, train, val)
            except UserError as error:
                results[index] = error
                continue
        previous = model
    return [results[index] for index in models]


def _stacked(
    job: Job, models: dict[int, Any], train: Rows, optima: dict[str, Any]
) -> dict[int, FitResult]:
    """The results of the models that converged in a stack. At λ = 0 there may be no optimum."""
    room, results = Stack.room(models[0], train), {}
    penalised = [index for index, model in models.items() if model.l2]
    alone = models[0].weight.numel() in _WORTH_IT_ALONE and models[0].n_features < 256
    if min(room, len(penalised)) < (1 if alone else _FEWEST_STACKED):
        return {}
    for start in range(0, len(penalised), room):
        members = penalised[start : start + room]
        stack = Stack([models[index] for index in members])
        key = f"{members} {stack.n_features}"
        if key in optima:
            stack.load_state_dict(optima[key])
        result = job.fit(stack, train)
        optima[key] = stack.state_dict()
        ends = zip(members, result.details["objectives"], result.details["converged"], strict=True)
        for index, cost, converged in ends:
            if converged:
                results[index] = replace(
                    result, status="converged", fell_short=False, objective=cost
                )
    return results
