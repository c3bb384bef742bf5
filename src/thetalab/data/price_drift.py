"""Made-up customers, whose willingness to pay drifts."""

from collections.abc import Iterator

import numpy as np

VISITS = 8000


def indifferent_price(visit: np.ndarray) -> np.ndarray:
    """The price at which half of the customers buy."""
    return np.interp(visit / VISITS, [0, 0.2, 0.5, 0.7, 1], [45, 45, 75, 75, 55])


def visits(seed: int) -> Iterator[str]:
    """CSV lines: the price that each visitor was offered, and whether they bought."""
    random = np.random.default_rng(seed)
    prices = random.uniform(20, 100, VISITS)
    bought = prices < random.logistic(indifferent_price(np.arange(VISITS)), 6)
    yield "price,bought\n"
    yield from (f"{price:.2f},{int(buys)}\n" for price, buys in zip(prices, bought, strict=True))
