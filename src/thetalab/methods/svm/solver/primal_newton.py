"""The exact solver for machines with explicit features: linear ones, and those on landmarks."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from thetalab.errors import UserError
from thetalab.methods.svm.solver.designs import Design, design_for
from thetalab.methods.svm.solver.feature_space import FeatureSpace
from thetalab.methods.svm.solver.hinge import HingeSolver, Round
from thetalab.methods.svm.solver.margins import Problems, dot
from thetalab.methods.svm.solver.proximal import FIRST_WIDTH, Point, next_width, proximal_step
from thetalab.methods.svm.solver.shared_design import SharedDesign
from thetalab.models import Model
from thetalab.models.svm import SVM
from thetalab.optim.rows import Rows
from thetalab.optim.solver import register

_FEW_ROWS, _ROWS_PER_FEATURE = 2000, 30
_REACH = 2  # widths of the band by which an output may move in a round
_WIDTH_AFTER_SAMPLE = 0.2


@register("primal_newton")
class PrimalNewton(HingeSolver):
    """Each round is one proximal step on the rows near the margin, and is judged on all."""

    distributes = True

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        if isinstance(model, SVM) and not model.is_dual:
            return super().refusal(model, rows)
        return "it needs a linear SVM, or one with penalty=landmark or n_landmarks"

    @cached_property
    def design(self) -> Design:
        objective = self.objective
        if objective.group.size == 1:
            return design_for(self.model, objective.rows.x)
        if self.model.landmarks is not None:
            raise UserError("An SVM with landmarks cannot run in several processes. Use one.")
        return SharedDesign.of(objective.rows.x, objective.group, objective.count)

    @cached_property
    def _budget(self) -> int:
        """Processes must take the same route, though their GPUs may differ in memory."""
        return min(self.objective.group.gather(self.model.budget())) // 2

    def batch_size(self, rows: int) -> int:
        d = self.design.width
        each = 8 * (4 * min(d, rows, 2048) ** 2 + 10 * d + 2 * len(self.y) + 30 * rows)
        return min(self._budget // each, (2**24 if self.y.is_cuda else 2**18) // rows)

    def rounds(self, problems: Problems, active: Tensor) -> Iterator[Round]:
        space = FeatureSpace(self.design, problems.rows, self._budget)
        a = torch.zeros_like(problems.cost)
        point = Point(a.new_zeros(len(a), self.design.width), a.new_zeros(len(a)), a)
        width = a.new_full((len(a),), FIRST_WIDTH)
        held, group = _sample(problems, self.design.width), self.objective.group
        is_sample = held.shape != a.shape
        while True:
            start, centre = replace(point, h=point.h.gather(1, held)), a.gather(1, held)
            point, centre, arrived = proximal_step(
                space.part(held, a), problems.part(held), start, centre, width, active, group
            )
            a = a.scatter(1, held, centre)
            # Afresh, so that the gap is that of the stored weights and not of a running sum.
            point.h = space.outputs(point.theta) + point.bias[:, None]
            image, norm = space.sums(a), dot(point.theta, point.theta)
            uncentred = Point(point.theta, point.bias - point.theta @ self.design.centre, point.h)
            yield Round(uncentred, norm, a, dot(image, image))
            violation = problems.pull(a, point.h)[0]
            width = next_width(problems, a, violation, width, arrived)
            if is_sample:  # the other rows are far from optimal only because their a is still 0
                width, is_sample = width.clamp(max=_WIDTH_AFTER_SAMPLE), False
            held = _near_margin(group.agree(violation), width, active)

    def weights(self, problems: Problems, theta: Tensor) -> Tensor:
        return self.design.weights(theta)


def _sample(problems: Problems, n_features: int) -> Tensor:
    """Rows at even steps. At first every row is in the band, and a few show where the margin is."""
    batch, count = problems.rows.shape
    step = max(count // max(_ROWS_PER_FEATURE * n_features, _FEW_ROWS), 1)
    return torch.arange(0, count, step, device=problems.rows.device).expand(batch, -1)


def _near_margin(violation: Tensor, width: Tensor, active: Tensor) -> Tensor:
    """The rows whose a may change in the next round, or all if that leaves out too few."""
    batch, count = violation.shape
    near = (violation > -_REACH * width[:, None]) & active[:, None]
    wanted = max(int(near.sum(1).max()), _FEW_ROWS)
    if 2 * wanted > count:
        return torch.arange(count, device=violation.device).expand(batch, -1)
    return violation.topk(wanted, sorted=False).indices.sort().values
