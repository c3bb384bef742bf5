"""The machine's limit, and how close the products that training repeats come to it.

The limit of a product is the longer of two times: its arithmetic at the best rate of a large square
product, and one reading of its input at the rate of a plain sum.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from benchmarks.datasets import fashion_mnist
from benchmarks.harness import Row, Timing, contest, race, workload
from thetalab.linalg.products import affine, gram, linear

SIDE = 3000


@workload
def products() -> Iterator[Row]:
    x = torch.from_numpy(fashion_mnist()[0])
    m, n = x.shape
    square = torch.rand(SIDE, SIDE)
    routes = lambda: square @ square, lambda: linear(square, square)
    *both, summed = race(*routes, x.sum, repeats=7)
    multiplied = min(both, key=lambda timing: timing.seconds)
    peak = 2 * SIDE**3 / min(multiplied.turns)
    yield Row("Limit: a square float32 product", multiplied, quality=lambda _: rate(peak))
    reading = min(summed.turns)
    speed = f"{x.nbytes / reading / 1e9:.0f} GB/s"
    yield Row("Limit: summing 188 MB", summed, quality=lambda _: speed)

    def compare(work: str, flops: int, ours: Callable[[], Any], plain: Callable[[], Any]) -> Row:
        def share(timing: Timing) -> str:
            limit = max(flops / peak, reading)
            return f"{rate(flops / timing.seconds)}, {limit / timing.seconds:.0%} of the limit"

        row = contest(work, ours, {"plain `@`": plain}, str, repeats=15)
        for timing in (row.ours, *row.peers.values()):
            timing.value = share(timing)
        return row

    weight, bias = torch.rand(10, n), torch.rand(10)
    yield compare(
        "Softmax's forward product, 60,000 × 784 × 10",
        2 * m * n * 10,
        lambda: affine(x, weight, bias),
        lambda: x @ weight.T + bias,
    )
    # One triangle is all that the result needs.
    yield compare("XᵀX, for PCA and Newton's method", m * n * n, lambda: gram(x), lambda: x.T @ x)


def rate(flops: float) -> str:
    return f"{flops / 1e9:.0f} GFLOP/s"
