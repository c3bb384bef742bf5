"""A few made-up rows that stand for the training rows, so that a run need not keep those.

Each column is sorted and cut into as many equal bands as there are rows to make, and a band gives
its mean. A made-up row takes high or low bands as a few similar training rows do, each lending a
share of the columns. So columns keep their means and about their spread, and still move together.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from thetalab.data import Encoder, Part
from thetalab.data.columns.base import Column
from thetalab.data.columns.categories import Category
from thetalab.data.columns.numbers import Quantity
from thetalab.data.describe import feature_spans
from thetalab.data.table import Matrix

_MOST_ROWS, _SMALLEST_BAND, _LARGEST_BAND, _LENDERS = 32, 5, 128, 5


def dense_array(x: Matrix) -> np.ndarray:
    return x.toarray() if sparse.issparse(x) else x


def made_up_rows(
    encoder: Encoder, train: Part, score: Callable[[Matrix], np.ndarray], seed: int
) -> sparse.csr_matrix:
    """Encoded rows. `score` gives each row a number, by which categories and texts are sorted."""
    random = np.random.default_rng(seed)
    weight = np.ones(len(train.rows)) if train.weight is None else train.weight
    m = int(np.count_nonzero(weight))
    count = int(np.clip(m // _SMALLEST_BAND, 1, _MOST_ROWS))
    band = min(m // count, _LARGEST_BAND)
    x = train.x[drawn := _by_weight(weight, count * band, random)]
    scores = np.nan_to_num(score(x).astype(np.float64))
    x = x.tocsc() if sparse.issparse(x) else x

    columns = list(feature_spans(encoder))
    keys = [_sort_key(column, x[:, place], scores) for column, place in columns]
    orders = np.argsort(keys, axis=1, kind="stable")
    seeds = scores.argsort(kind="stable")[band // 2 :: band]
    distinct = np.unique(drawn, return_index=True)[1]  # or a heavy row would lend every column
    bands = _bands_taken(orders.argsort(axis=1), seeds, distinct, random)

    means, blocks = (weight / weight.sum()) @ train.x, []
    for (column, place), order, taken in zip(columns, orders, bands, strict=True):
        members, cells = order.reshape(count, band)[taken], x[:, place]
        averaging = sparse.csr_matrix(
            (np.full(members.size, 1 / band), members.ravel(), np.arange(count + 1) * band)
        )
        block = averaging @ cells
        if isinstance(column, Quantity | Category):
            block = dense_array(block)
            if isinstance(column, Quantity) and (waves := 2 * len(column.periods())):
                # Over a band of dates the hours and weekdays would cancel, so one date lends them.
                stop = len(column.value_names())
                lent = dense_array(
                    cells[members[np.arange(count), random.integers(band, size=count)]]
                )
                block[:, stop - waves : stop] = lent[:, stop - waves : stop]
            block = _with_means(block, means[place])
        blocks.append(sparse.csr_matrix(block))
    return sparse.hstack(blocks, format="csr", dtype=np.float64)


def _by_weight(weight: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """So many rows in a random order, each as nearly in proportion to its weight as can be."""
    order = random.permutation(np.flatnonzero(weight))
    ends = weight[order].cumsum()
    return order[ends.searchsorted((np.arange(count) + 0.5) / count * ends[-1])]


def _sort_key(column: Column, block: Matrix, scores: np.ndarray) -> np.ndarray:
    """A quantity with its gaps last. For others, the mean score of rows with the same features."""
    if isinstance(column, Quantity):
        block = dense_array(block)
        return np.where(column.marks_missing & (block[:, -1] == 1), np.inf, block[:, 0])
    totals = np.ones(len(scores)) @ block
    return block @ ((scores - scores.mean()) @ block / np.where(totals > 0, totals, 1))


def _bands_taken(
    ranks: np.ndarray, seeds: np.ndarray, distinct: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """(columns, seeds), from the rank of each row in each column, (columns, rows)."""
    places = ranks.astype(np.float64)
    distances = (places**2).sum(0) - 2 * places[:, seeds].T @ places
    nearest = distinct[distances[:, distinct].argsort(axis=1, kind="stable")[:, :_LENDERS]]
    turns = np.array([random.permutation(len(ranks)) for _ in seeds]) % nearest.shape[1]
    lenders = np.take_along_axis(nearest, turns, axis=1).T
    return np.take_along_axis(ranks, lenders, axis=1).argsort(axis=1, kind="stable").argsort(axis=1)


def _with_means(block: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Each feature moves towards one end of its range, so that none turns negative, say."""
    now = block.mean(0)
    end = np.where(means > now, np.maximum(block.max(0), means), np.minimum(block.min(0), means))
    share = np.divide(means - now, end - now, out=np.zeros_like(now), where=end != now)
    return block + share.clip(0, 1) * (end - block)
