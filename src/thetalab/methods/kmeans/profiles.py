"""What each cluster is like, in the user's own columns and units."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from thetalab.data import Table
from thetalab.data.columns.base import Column
from thetalab.data.columns.categories import Category
from thetalab.data.columns.dates import Date, TimeOfDay
from thetalab.data.columns.numbers import Boolean, Quantity, median
from thetalab.data.columns.tags import Tags
from thetalab.data.describe import as_cell, feature_spans, figure, in_words, percent
from thetalab.data.embedding import embedding_of
from thetalab.data.table import Matrix
from thetalab.tasks.pipeline import Pipeline

MOST_TRAITS = 3
NOTABLE = 0.5  # standard deviations between a cluster and the other rows
_LEAST_SPREAD = 0.3  # of a share: that of a value which a tenth of the rows have


@dataclass
class Trait:
    """How the clusters differ in one column."""

    name: str
    #: For each cluster, its distance from the other rows in standard deviations.
    strength: np.ndarray
    #: A cluster's difference, in words.
    words: Callable[[int], str]
    #: The median or the commonest value of each cluster, and last of all rows.
    typical: list[Any] | None = None


class Profiles:
    """The clusters of a table's rows, given with their features. `rows` alone ignores weights."""

    def __init__(self, pipeline: Pipeline, table: Table, x: Matrix) -> None:
        self.encoder, self.labels = pipeline.encoder, pipeline.apply("predict", x)
        k, m = len(pipeline.model.get_parameter("centroids")), len(table)
        self._weight = np.ones(m) if table.weights is None else table.weights
        self._members = sparse.csr_matrix((self._weight, (self.labels, np.arange(m))), (k, m))
        self._members.eliminate_zeros()
        self.rows = np.bincount(self.labels, minlength=k)
        self._totals = np.bincount(self.labels, self._weight, k)
        self.shares = self._totals / self._totals.sum()
        self.means = self._means(x)
        are_pictures = self.encoder.image_shape or embedding_of(self.encoder)
        self.traits = [] if are_pictures else list(self._traits(table, x))

    def apart(self, k: int) -> str:
        """What sets this cluster apart, the largest difference first."""
        if not self.traits or not self.shares[k]:
            return ""
        traits = sorted(self.traits, key=lambda trait: -trait.strength[k])[:MOST_TRAITS]
        notable = [trait.words(k) for trait in traits if trait.strength[k] >= NOTABLE]
        return "; ".join(notable) or "near the average in every column"

    def columns(self) -> list[tuple[str, list[Any]]]:
        """Those of clusters.csv. The last are the features' means, under the features' names."""
        clusters, features = list(range(len(self.rows))), self.encoder.feature_names
        own = {"share": self.shares.tolist(), "sets_it_apart": list(map(self.apart, clusters))}
        own |= {f"typical {t.name}": t.typical[:-1] for t in self.traits if t.typical}
        taken = set(features)
        return [
            ("cluster", clusters),
            ("rows", self.rows.tolist()),
            *((f"cluster {name}" if name in taken else name, cells) for name, cells in own.items()),
            *zip(features, self.means.T.tolist(), strict=True),
        ]

    def _means(self, x: Matrix) -> np.ndarray:
        sums = self._members @ x
        with np.errstate(invalid="ignore"):  # new rows may leave a cluster empty
            return (sums.toarray() if sparse.issparse(sums) else sums) / self._totals[:, None]

    def _contrasts(self, x: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The clusters' means, that of all rows, and each cluster's lead over the other rows."""
        means = np.nan_to_num(self._means(x))
        mean, squares = self.shares @ means, x.multiply(x) if sparse.issparse(x) else x * x
        variance = squares.T @ self._weight / self._weight.sum() - mean**2
        spread = np.sqrt(np.where(variance > 1e-12 * mean**2, variance, np.inf))
        return means, mean, (means - mean) / spread / (1 - self.shares).clip(min=1e-6)[:, None]

    def _traits(self, table: Table, x: Matrix) -> Iterator[Trait]:
        for column, span in feature_spans(self.encoder):
            if isinstance(column, Quantity) and not isinstance(column, Boolean):
                yield self._of_quantity(column, column.values(table))
            else:
                yield self._of_features(column, x[:, span])

    def _of_quantity(self, column: Quantity, values: np.ndarray) -> Trait:
        """Medians and ranks, which a few extreme rows do not sway."""
        known = ~np.isnan(values) & (self._weight > 0)
        members = np.split(self._members.indices, self._members.indptr[1:-1])
        groups = [rows[known[rows]] for rows in members] + [np.flatnonzero(known)]
        medians = np.array(
            [median(values[r], self._weight[r]) if len(r) else np.nan for r in groups]
        )
        _, places, counts = np.unique(values[known], return_inverse=True, return_counts=True)
        ranks = np.full(len(values), 0.5)
        ranks[known] = (counts.cumsum() - counts / 2)[places] / len(places)
        lead = self._contrasts(ranks[:, None])[2][:, 0]
        low, high = ("early", "late") if isinstance(column, Date | TimeOfDay) else ("low", "high")

        def words(k: int) -> str:
            kind, pair = "", medians[[k, -1]]
            if pair[0] == pair[1]:  # as in counts that are mostly 0
                means = [
                    np.average(values[r], weights=self._weight[r]) for r in (groups[k], groups[-1])
                ]
                kind, pair = "mean ", np.array(means)
            own, usual = (in_words(column, value) for value in pair)
            side = high if lead[k] > 0 else low
            return f"{side} {column.name} ({kind}{own} against {usual} overall)"

        # Ranks that point one way and a median that points the other make no sentence.
        strength = np.where(lead * (medians[:-1] - medians[-1]) >= 0, abs(lead), 0)
        return Trait(column.name, strength, words, [as_cell(column, value) for value in medians])

    def _of_features(self, column: Column, x: Matrix) -> Trait:
        """The one value, tag or word in which each cluster differs most."""
        names, (means, mean, lead) = column.feature_names(), self._contrasts(x)
        are_shares = isinstance(column, Category | Boolean | Tags)
        # A value's share counts for itself, or every rare one would stand out.
        gains = (means - mean) / (1 - self.shares).clip(min=1e-6)[:, None]
        best = (np.maximum(gains, -gains / 2) if are_shares else abs(gains)).argmax(1)

        def words(k: int) -> str:
            j, shown = best[k], percent if are_shares else figure
            more, less = ("often", "seldom") if are_shares else ("high", "low")
            if are_shares and means[k, j] > 0.5:
                more, less = "mostly", "less often"
            sizes = f"{shown(means[k, j])} against {shown(mean[j])} overall"
            return f"{more if lead[k, j] > 0 else less} {names[j]} ({sizes})"

        typical: list[Any] | None = None
        if isinstance(column, Category):
            commonest = np.vstack([means, mean]).argmax(1)
            typical = [names[j].removeprefix(f"{column.name}=") for j in commonest]
        elif isinstance(column, Boolean):
            typical = [as_cell(column, share) for share in [*means[:, 0], mean[0]]]
        if typical:
            typical = [v if n else None for v, n in zip(typical, [*self.shares, 1], strict=True)]
        chosen = np.arange(len(best)), best
        strength = abs(lead[chosen])
        if are_shares:  # a few rows put a rare value many standard deviations out
            strength = np.minimum(strength, abs(gains[chosen]) / _LEAST_SPREAD)
        return Trait(column.name, strength, words, typical)
