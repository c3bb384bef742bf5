"""Platt's calibration: a sigmoid from each two-class output to a probability."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from thetalab.data.split import deal_folds
from thetalab.linalg.moments import row_blocks
from thetalab.methods.svm.solver.margins import dot, packed
from thetalab.models.svm import SVM
from thetalab.optim.rows import Rows

FOLDS = 5


def calibrate(
    model: SVM, rows: Rows, train: Callable[[Rows], SVM], seed: int, group: np.ndarray | None = None
) -> None:
    """Give a trained model its sigmoids. `train` fits a model like it to some of the rows.

    Training rows lie at the margin more often than new ones, so each row's output comes from a
    model that has not seen it, or any row of its `group`.
    """
    if rows.weight is not None:
        counted = (rows.weight > 0).nonzero()[:, 0]
        rows, group = rows[counted], None if group is None else group[counted.cpu().numpy()]
    assert rows.y is not None
    y, device = rows.y.flatten().long().cpu(), model.bias.device
    shuffled = torch.randperm(len(y), generator=torch.Generator().manual_seed(seed))
    group = group if group is not None and len(np.unique(group)) >= FOLDS else None
    fold = torch.from_numpy(deal_folds(y.numpy(), shuffled.argsort().numpy(), group, FOLDS))
    h = torch.empty(len(model.bias), len(y), dtype=torch.float64)
    for index in fold.unique():
        held, kept = ((fold == index).eq(side).nonzero()[:, 0] for side in (True, False))
        other, x = train(rows[kept.to(rows.x.device)]), rows.x[held.to(rows.x.device)].to(device)
        with torch.no_grad():
            outputs = [other(x[some]) for some in row_blocks(x, other.working_width(x))]
        h[:, held] = torch.cat(outputs).T.double().cpu()

    signs = model.problems.sides.cpu()[:, y]
    taking_part, real = packed(signs != 0)
    weight = real.double() * (1 if rows.weight is None else rows.weight.cpu()[taking_part])
    positive = signs.gather(1, taking_part) > 0
    model.sigmoids = fit_sigmoids(h.gather(1, taking_part), positive, weight).to(model.bias)


def fit_sigmoids(h: Tensor, positive: Tensor, weight: Tensor) -> Tensor:
    """The slope and offset of least log loss for each problem: three of (P, r) → (P, 2)."""
    # Platt's targets stop short of 0 and 1, so that separable outputs give a finite slope.
    counts = [((weight > 0) & side).sum(1, keepdim=True).double() for side in (positive, ~positive)]
    target = torch.where(positive, 1 - 1 / (counts[0] + 2), 1 / (counts[1] + 2))
    share = (weight / weight.sum(1, keepdim=True)).nan_to_num(0)
    mean = dot(share, h)
    spread = dot(share, (h - mean[:, None]).square()).sqrt().clamp(min=1e-9)
    design = torch.stack([(h - mean[:, None]) / spread[:, None], torch.ones_like(h)], dim=1)

    def logits(line: Tensor) -> Tensor:
        return (line[:, None] @ design)[:, 0]

    def loss(line: Tensor) -> Tensor:
        return dot(share, -F.logsigmoid(-logits(line)) - target * logits(line))

    line, ridge = h.new_zeros(len(h), 2), 1e-10 * torch.eye(2, dtype=h.dtype)
    for _ in range(100):
        p = logits(line).sigmoid()
        gradient = dot(design, (share * (p - target))[:, None])
        hessian = design * (share * p * (1 - p))[:, None] @ design.mT + ridge
        step, before = torch.linalg.solve(hessian, gradient), loss(line)
        if dot(step, gradient).max() < 1e-16:
            break
        while (worse := loss(line - step) > before + 1e-14).any():
            step[worse] /= 2
        line -= step
    slope = line[:, 0] / spread
    return torch.stack([slope, line[:, 1] - slope * mean], dim=1)
