"""A log's rows before their pairs are merged: how often, and how lately, a user took an item."""

from dataclasses import dataclass

import numpy as np

from thetalab.data import Part
from thetalab.methods.collaborative.data.encoder import merged

_LATER_SHARE = 0.2


@dataclass
class History:
    x: np.ndarray
    amounts: np.ndarray
    #: Each row's place among the different times, if the log has them.
    times: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> "History":
        times = None if self.times is None else self.times[rows]
        return History(self.x[rows], self.amounts[rows], times)

    def totals(self, values: np.ndarray | None = None) -> Part:
        """For each pair, the sum of its rows' values, or their number."""
        values = np.ones(len(self.x)) if values is None else values
        rows = np.arange(len(self.x), dtype=np.int32)
        return merged(Part(self.x, values.astype(np.float32), None, rows))

    def frequencies(self) -> Part:
        """Each pair's rows, of which the oldest count half as much as the latest.

        A log with one row for each pair has been added up already, and its amounts are the counts.
        """
        weights = np.ones(len(self.x), dtype=np.float32)
        if self.times is not None:
            weights = 0.5 ** ((self.times.max() - self.times) / max(np.ptp(self.times), 1))
        if len((totals := self.totals(weights)).x) < len(self.x):
            return totals
        return self.totals(weights * self.amounts / np.median(self.amounts))

    def later(self) -> np.ndarray:
        """Marks the latest fifth of the rows or, without times, the last fifth of each user's."""
        if self.times is not None:
            return self.times > np.quantile(self.times, 1 - _LATER_SHARE, method="lower")
        users = self.x[:, 0]
        counts, places = np.bincount(users), users.argsort(stable=True).argsort()
        return counts.cumsum()[users] - places <= _LATER_SHARE * counts[users]
