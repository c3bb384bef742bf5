"""Shapley values of a row's columns, against background rows.

A coalition is a set of columns. Its value is the mean output over the background rows, once they
have taken those columns from the row. A column's effect is what it adds to that value, on average
over every order in which the columns could join.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import comb

import numpy as np
import torch
from scipy import sparse

from thetalab.data import Encoder
from thetalab.data.columns.numbers import Derived, Number
from thetalab.data.describe import feature_spans
from thetalab.data.table import Matrix, with_block
from thetalab.tasks.background import dense_array

#: The outputs that are spent on a row, unless one order and its reverse for each donor need more.
BUDGET = 2048
_BATCH_VALUES = 2**19


class Players:
    """The user's columns, and the features that go with each.

    A derived column follows its sources if the model has them all as numbers, and else is a player.
    """

    def __init__(self, encoder: Encoder) -> None:
        self.places = {column.name: place for column, place in feature_spans(encoder)}
        self.numbers = {c.name: c for c in encoder.columns if isinstance(c, Number)}
        self.followers = [
            c
            for c in encoder.columns
            if isinstance(c, Derived) and self.numbers.keys() >= {*c.sources()}
        ]
        leaders = {column.name: column.sources()[0] for column in self.followers}
        self.columns = [column for column in encoder.columns if column.name not in leaders]
        self.index = {column.name: j for j, column in enumerate(self.columns)}
        self.owners = np.repeat(
            [self.index[leaders.get(name, name)] for name in self.places],
            [place.stop - place.start for place in self.places.values()],
        )

    def mixed(self, rows: Matrix, donors: Matrix, joined: np.ndarray) -> Matrix:
        """The donors, with the rows' own values in the columns that have `joined`, (m, players)."""
        if sparse.issparse(rows):
            x = self._only(rows, joined) + self._only(donors, ~joined)
        else:
            x = np.where(joined.take(self.owners, axis=1), rows, donors)
        for column in self.followers:
            place, sources = self.places[column.name], [self.index[n] for n in column.sources()]
            is_split = joined[:, sources].sum(1) % len(sources) > 0
            block = np.where(is_split[:, None], self._derived(column, x), dense_array(x[:, place]))
            x = with_block(x, place, block)
        return x

    def _only(self, x: sparse.csr_matrix, kept: np.ndarray) -> sparse.csr_matrix:
        rows = np.repeat(np.arange(len(kept)), np.diff(x.indptr))
        data = x.data * kept[rows, self.owners[x.indices]]
        return sparse.csr_matrix((data, x.indices, x.indptr), x.shape)

    def _derived(self, column: Derived, x: Matrix) -> np.ndarray:
        values = np.ones(x.shape[0])
        with np.errstate(all="ignore"):
            for factor in column.factors:
                block = dense_array(x[:, self.places[factor.column]])
                is_missing = self.numbers[factor.column].marks_missing & (block[:, -1] > 0.5)
                source = np.where(is_missing, np.nan, block[:, 0])
                values = values / source if factor.divides else values * source
        return column.encode_values(np.where(np.isfinite(values), values, np.nan))


@dataclass
class Design:
    """Coalitions to try, each on one donor, and how their outputs add up to effects.

    It is the same for every row, so a row's effects do not depend on the rows beside it.
    """

    #: (trials, players), (trials,) and (trials, players).
    joined: np.ndarray
    donors: np.ndarray
    weights: Matrix
    #: The weight of the row's own output, (players,), and of each donor's, (donors, players).
    of_row: np.ndarray
    of_donors: np.ndarray

    @classmethod
    def exact(cls, d: int, donors: int) -> "Design":
        """Every coalition. A column follows s given others in one of d C(d − 1, s) orders."""
        joined = (np.arange(1, 2**d - 1)[:, None] >> np.arange(d) & 1).astype(bool)
        shares = np.array([1 / (d * comb(d - 1, s)) for s in range(d)])
        weights = np.where(joined, 1, -1) * shares[joined.sum(1, keepdims=True) - joined]
        return cls(
            np.tile(joined, (donors, 1)),
            np.arange(donors).repeat(len(joined)),
            np.tile(weights / donors, (donors, 1)),
            np.full(d, 1 / d),
            np.full((donors, d), -1 / d / donors),
        )

    @classmethod
    def sampled(cls, d: int, donors: int, budget: int) -> "Design":
        """Random orders, each with its reverse, which is exact for interactions of two columns.

        Each donor gets orders of its own, so their errors cancel as shared orders' would not.
        """
        pairs, random = max(budget // (2 * (d - 1) * donors), 1), np.random.default_rng(0)
        orders = random.permuted(np.tile(np.arange(d), (pairs * donors, 1)), axis=1)
        orders = np.concatenate([orders, orders[:, ::-1]])
        donor, share = np.arange(len(orders)) % donors, 1 / len(orders)
        joined = (orders.argsort(axis=1)[:, None] < np.arange(1, d)[:, None]).reshape(-1, d)
        # A coalition counts for the column that joined last, and against the one that joins next.
        unit = sparse.identity(d, format="csr") * share
        weights = unit[orders[:, :-1].ravel()] - unit[orders[:, 1:].ravel()]
        of_donors = np.zeros((donors, d))
        np.subtract.at(of_donors, (donor, orders[:, 0]), share)
        of_row = np.bincount(orders[:, -1], minlength=d) * share
        return cls(joined, donor.repeat(d - 1), weights, of_row, of_donors)


@dataclass
class Link:
    """Outputs that are a function of scores which have one term for each column."""

    #: Encoded rows → (m, k) → (m, outputs).
    scores: Callable[[Matrix], np.ndarray]
    outputs: Callable[[np.ndarray], np.ndarray]


@dataclass
class Game:
    players: Players
    background: Matrix
    #: Encoded rows → (m, outputs).
    outputs: Callable[[Matrix], np.ndarray]
    #: Whether an output is a sum with one term for each column.
    is_additive: bool = False
    link: Link | None = None

    def effects(
        self, x: Matrix, which: np.ndarray, budget: int = BUDGET
    ) -> tuple[np.ndarray, np.ndarray]:
        """The base, (m,), and the effects, (m, players), on the output that `which` gives a row."""
        d, count = len(self.players.columns), self.background.shape[0]
        plain = self.outputs(self.background).astype(np.float64).T[which]
        if self.is_additive:
            return plain.mean(1), self._closed_form(x, which)
        is_small = (2**d - 2) * count <= budget
        design = Design.exact(d, count) if is_small else Design.sampled(d, count, budget)
        own = self.outputs(x)[np.arange(len(which)), which]
        effects = own[:, None] * design.of_row + plain @ design.of_donors
        if self.link is None:
            effects += self._tried(x, which, design.joined, design.donors, design.weights)
        else:
            effects += self._linked(self.link, x, which, design)
        return plain.mean(1), effects

    def _closed_form(self, x: Matrix, which: np.ndarray) -> np.ndarray:
        """A column's term less its mean. Any one donor will do to hold the other columns still."""
        d, count = len(self.players.columns), self.background.shape[0]
        alone = np.eye(d, dtype=bool), np.zeros(d, dtype=int), sparse.identity(d, format="csr")
        effects = self._tried(x, which, *alone)
        for k in np.unique(which):
            effects[which == k] -= self._tried(self.background, np.full(count, k), *alone).mean(0)
        return effects

    def _tried(
        self, x: Matrix, which: np.ndarray, joined: np.ndarray, donors: np.ndarray, weights: Matrix
    ) -> np.ndarray:
        """Each row's outputs in these trials, times their weights."""
        background, sums = self.background, np.zeros((len(which), joined.shape[1]))
        width = max(_width(background), 16)
        for some in _batches(len(donors), width, least=64):
            their_weights = weights[some]
            for own in _batches(len(which), width * len(some)):
                rows, trial = own.repeat(len(some)), np.tile(some, len(own))
                mixed = self.players.mixed(x[rows], background[donors[trial]], joined[trial])
                found = self.outputs(mixed)[np.arange(len(rows)), which[rows]]
                sums[own] += _product(found.reshape(len(own), -1), their_weights)
        return sums

    def _linked(self, link: Link, x: Matrix, which: np.ndarray, design: Design) -> np.ndarray:
        """As `_tried`, but a trial's scores are added up from terms, so its row is never made."""
        background, d = self.background, len(self.players.columns)

        def terms(rows: Matrix) -> np.ndarray:
            """(d, m, k), each give or take a constant: the first donor with one of the columns."""
            column, row = np.divmod(np.arange(d * rows.shape[0]), rows.shape[0])
            alone = column[:, None] == np.arange(d)
            mixed = self.players.mixed(rows[row], background[np.zeros_like(row)], alone)
            return link.scores(mixed).astype(np.float64).reshape(d, rows.shape[0], -1)

        plain, sums = link.scores(background), np.zeros((len(which), d))
        lent = np.concatenate([terms(background[[i]]) for i in range(len(plain))], axis=1)
        k = plain.shape[1]
        for some in _batches(len(design.donors), d * k // 8):
            joined, donors = design.joined[some].astype(np.float64), design.donors[some]
            rest = plain[donors] - np.einsum("td,dtk->tk", joined, lent[:, donors])
            weights = design.weights[some].T
            for own in _batches(len(which), 4 * len(some) * k + d * _width(background)):
                scores = _product(joined, terms(x[own]).reshape(d, -1)).reshape(len(some), -1, k)
                scores += rest[:, None]
                found = link.outputs(scores.reshape(-1, k)).reshape(len(some), -1)
                effects = _product(weights, found).reshape(d, len(own), -1)
                sums[own] += effects[:, np.arange(len(own)), which[own]].T
        return sums


def _product(a: Matrix, b: Matrix) -> np.ndarray:
    """By torch, since NumPy's own threads would fight the model's for the cores."""
    if sparse.issparse(a) or sparse.issparse(b):
        return a @ b
    return (torch.from_numpy(a).double() @ torch.from_numpy(b).double()).numpy()


def _width(x: Matrix) -> float:
    """The values that a row holds."""
    return x.nnz / x.shape[0] if sparse.issparse(x) else x.shape[1]


def _batches(count: int, width: float, least: int = 1) -> Iterator[np.ndarray]:
    """Runs of the indices below `count`, where each index takes `width` values of memory."""
    size = max(int(_BATCH_VALUES / max(width, 1)), least)
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))
