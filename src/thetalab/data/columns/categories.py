"""Categories, one feature for each value."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from thetalab.data.columns import spellings
from thetalab.data.columns.base import Column
from thetalab.data.columns.cells import is_text, read_labels
from thetalab.data.table import Table
from thetalab.data.wording import counted, listing, quoted

# In a column with more values than this, those seen only once share one feature.
FEW_VALUES = 12


@dataclass
class Category(Column):
    kind = "category"
    values: list[str]  # "" stands for a gap
    pooled: bool  # whether a last feature takes the rare and unseen values
    fill: str
    exact: bool

    @classmethod
    def fit(cls, table: Table, name: str, rows: np.ndarray, exact: bool = False) -> "Category":
        labels, codes = read_labels(table, name)
        counts = np.bincount(codes[rows], minlength=len(labels))
        if not exact and spellings.case_matters(labels, counts, slips=0.1):
            exact = True
            table.note(f"Upper and lower case are kept apart in {quoted(name)}.")
        seen = spellings.merge(table, name, labels, counts, exact)
        values = [value for value, count in seen.items() if count > 1 or len(seen) <= FEW_VALUES]
        pooled = len(values) < len(seen)
        # Where gaps are common, having no value is itself a value.
        gaps = len(rows) - sum(seen.values())
        if gaps > max(1, 0.01 * len(rows)) or not values:
            return cls(name, [*values, ""], pooled, "", exact)
        return cls(name, values, pooled, max(values, key=seen.__getitem__), exact)

    def encode(self, table: Table) -> sparse.csr_matrix:
        labels, codes = read_labels(table, self.name)
        labels = [label or self.fill for label in labels]
        places = spellings.positions(labels, self.values, self.exact, not is_text(table[self.name]))
        if self.pooled:
            places[places < 0] = len(self.values)
        elif unseen := [label for label, place in zip(labels, places, strict=True) if place < 0]:
            table.note(
                f"{quoted(self.name)} has values that training did not see, which count as none "
                f"of the known ones: {listing(unseen, 5)}."
            )
        features = places[codes]
        known = features >= 0
        starts = np.concatenate([[0], np.cumsum(known)])
        shape = (len(table), len(self.values) + self.pooled)
        return sparse.csr_matrix((np.ones(starts[-1]), features[known], starts), shape=shape)

    def detail(self) -> str:
        values = [value for value in self.values if value]
        rare = "; rare ones pooled" if self.pooled else ""
        gaps = "; a gap is its own value" if "" in self.values else ""
        return f"{counted(len(values), 'value')}: {listing(values, 3)}{rare}{gaps}"

    def feature_names(self) -> list[str]:
        values = [value or "(gap)" for value in self.values] + ["(other)"] * self.pooled
        return [f"{self.name}={value}" for value in values]
