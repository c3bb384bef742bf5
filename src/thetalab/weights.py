"""Row weights as counts of rows. Reading data needs this, and must not wait for torch."""

import numpy as np

#: Whole weights that are all above this are taken as sampling weights, not as counts of repeats.
MOST_REPEATS = 10


def are_repeats(weight: np.ndarray) -> bool:
    """Whether these weights, all above 0, can be the number of times that each row was seen."""
    return bool(weight.min(initial=np.inf) <= MOST_REPEATS and not (weight % 1).any())


def in_rows(weight: np.ndarray) -> np.ndarray:
    """The weights as numbers of rows: unchanged if they count repeats, or else scaled to mean 1.

    A rule such as "a value seen once is rare" means nothing for weights of 0.001 or 10,000.
    """
    return weight if are_repeats(weight) else weight / weight.mean()


def even_sample(weight: np.ndarray, size: int) -> np.ndarray:
    """The indices of `size` to 2 × `size` rows, or of all, at even steps through their weight."""
    ends = in_rows(weight).cumsum()
    total = round(ends[-1])
    return ends.searchsorted(np.arange(0.5, total, max(1, total // size)))
