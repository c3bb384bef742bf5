"""The gradient check against torch's own, and against the cost of training steps."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.harness import Row, race, workload
from thetalab.gradcheck import Report, check

PASSES = 300


def problem(
    widths: list[int], unit: type[nn.Module], rows: int
) -> tuple[nn.Module, Tensor, Tensor]:
    torch.manual_seed(0)
    layers = [layer for shape in pairwise(widths) for layer in (nn.Linear(*shape), unit())]
    return nn.Sequential(*layers[:-1]), torch.rand(rows, widths[0]), torch.randint(10, (rows,))


def loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy(model(x), y)


def torch_check(model: nn.Module, x: Tensor, y: Tensor) -> bool:
    names, parameters = zip(*model.named_parameters(), strict=True)

    def cost(*values: Tensor) -> Tensor:
        swapped = dict(zip(names, values, strict=True))
        return F.cross_entropy(torch.func.functional_call(model, swapped, x), y)

    return torch.autograd.gradcheck(cost, parameters, raise_exception=False)


def passes(model: nn.Module, x: Tensor, y: Tensor) -> None:
    for _ in range(PASSES):
        model.zero_grad()
        loss(model, x, y).backward()


def verdict(report: Report) -> str:
    return f"{'passed' if report.passed else 'FAILED'}, largest error {report.max_error:.0e}"


@workload
def gradcheck_every_coordinate() -> Iterator[Row]:
    for rows in (16, 100):
        model, x, y = problem([64, 25, 10], nn.Sigmoid, rows)
        batch = model.double(), x.double(), y
        ours, peer = race(
            partial(check, model, loss, *batch[1:]), partial(torch_check, *batch), repeats=5
        )
        yield Row(
            f"Full gradient check, 64-25-10 MLP, {rows} rows",
            ours,
            peer,
            peer_name="torch.autograd.gradcheck",
            quality=f"{verdict(ours.value)}; torch {'passed' if peer.value else 'FAILED'}",
        )


@workload
def gradcheck_million_parameters() -> Iterator[Row]:
    for name, widths in {
        "784-1024-256-10": [784, 1024, 256, 10],
        "17-layer": [256] * 17 + [10],
    }.items():
        model, x, y = problem(widths, nn.ReLU, 64)
        ours, peer = race(
            partial(check, model, loss, x, y), partial(passes, model, x, y), repeats=3
        )
        yield Row(
            f"Sampled gradient check, {name} ReLU MLP, a million parameters, 64 rows",
            ours,
            peer,
            peer_name=f"{PASSES} float32 forward and backward passes",
            quality=f"{verdict(ours.value)}; {PASSES * ours.seconds / peer.seconds:.0f} passes",
        )
