"""Categories, one feature for each value."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from thetalab.data.columns import spellings
from thetalab.data.columns.base import Column, Oddity
from thetalab.data.columns.cells import count_gaps, is_text, read_labels, read_values
from thetalab.data.table import Table
from thetalab.data.wording import counted, listing, quoted

# In a column with more values than this, those seen only once share one feature.
FEW_VALUES = 12
# So many rare values show what a new one is like. Fewer would lend it their own quirks.
MANY_RARE = 30
# An average is taken over at most this many values, so that its row stays sparse.
MOST_AVERAGED = 100


@dataclass
class Category(Column):
    kind = "category"
    values: list[str]  # "" stands for a gap
    pooled: bool  # whether a last feature takes the rare values
    fill: str
    exact: bool
    #: Whether NA, None and the other spellings that pandas reads as missing are gaps.
    merges_missing: bool
    #: The commonest of them, after which a gap's own feature is named.
    gap_name: str
    #: The pooled values, or None if that feature takes every unseen value too.
    rare: list[str] | None
    #: Each feature's share of the training rows, which an unseen value gets. Without, it gets none.
    shares: list[float]

    def __post_init__(self) -> None:
        if len(self.shares) not in (0, len(self.values) + self.pooled):
            raise ValueError(f"{self.name!r} should have a share for each feature")

    @classmethod
    def fit(cls, table: Table, name: str, rows: np.ndarray, exact: bool = False) -> "Category":
        labels, codes = read_values(table, name, merge_missing=True)
        counts = np.bincount(codes[rows], table.repeats_of(rows), len(labels))
        if not exact and spellings.case_matters(labels, counts, slips=0.1):
            exact = True
            table.note(f"Upper and lower case are kept apart in {quoted(name)}.")
        seen = spellings.merge(table, name, labels, counts, exact)
        gaps = counts.sum() > sum(seen.values())
        rare = [value for value, count in seen.items() if count == 1 and len(seen) > FEW_VALUES]
        for value in rare:
            del seen[value]
        # However few they are, gaps may be the answer "None", which a frame cannot tell from them.
        values = [*seen] + [""] * bool(gaps or not seen)
        places = spellings.positions(labels, values, exact, typed=False)
        places[places < 0] = len(values)
        sizes = np.bincount(places[codes[rows]], table.weights_of(rows), len(values) + bool(rare))
        fill = "" if "" in values else values[sizes[: len(values)].argmax()]
        sizes[np.argsort(-sizes, kind="stable")[MOST_AVERAGED:]] = 0
        listed, shares = rare if len(rare) < MANY_RARE else None, (sizes / sizes.sum()).tolist()
        spelled = read_labels(table, name)[0][(counts * [not label for label in labels]).argmax()]
        gap_name = spelled if gaps and spelled else "(gap)"
        return cls(name, values, bool(rare), fill, exact, True, gap_name, listed, shares)

    def refitted(self, table: Table, rows: np.ndarray) -> "Category":
        column = self.fit(table, self.name, rows, self.exact)
        return column if self.shares else replace(column, shares=[])

    def encode(self, table: Table) -> sparse.csr_matrix:
        labels, codes = read_values(table, self.name, self.merges_missing)
        labels, known = [label or self.fill for label in labels], self.values + (self.rare or [])
        places = spellings.positions(labels, known, self.exact, not is_text(table[self.name]))
        places = np.minimum(places, len(self.values))
        if self.pooled and self.rare is None:
            places[places < 0] = len(self.values)
        elif unseen := [label for label, place in zip(labels, places, strict=True) if place < 0]:
            table.note(
                f"{quoted(self.name)} has values that training did not see, which count as "
                f"{'an average value' if self.shares else 'none of the known ones'}: "
                f"{listing(unseen, 5)}."
            )
        width = len(self.values) + self.pooled
        if places.min(initial=0) >= 0:  # the usual case, and quicker
            entries = np.ones(len(codes)), places[codes], np.arange(len(codes) + 1)
            return sparse.csr_matrix(entries, shape=(len(codes), width))
        average = sparse.csr_matrix(self.shares or np.zeros(width))  # the row for place −1
        return sparse.vstack([sparse.identity(width), average], format="csr")[places[codes]]

    def oddities(self, table: Table) -> dict[Oddity, int]:
        gaps = count_gaps(table, self.name, self.merges_missing)
        return {"filled" if self.fill else "empty": gaps}

    def detail(self) -> str:
        values = [value for value in self.values if value]
        rare = "; rare ones pooled" if self.pooled else ""
        gaps = "; a gap is its own value" if "" in self.values else ""
        return f"{counted(len(values), 'value')}: {listing(values, 3)}{rare}{gaps}"

    def feature_names(self) -> list[str]:
        values = [value or self.gap_name for value in self.values] + ["(other)"] * self.pooled
        return [f"{self.name}={value}" for value in values]
