"""Categories, one feature for each value however it is spelled."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np
from scipy import sparse

from thetalab.data.columns.base import Column, Unusual
from thetalab.data.columns.cells import count_missing, is_text, read_labels, read_values
from thetalab.data.table import Table, fold
from thetalab.errors import counted, listing, quoted

# In a column with more values than this, those seen only once share one feature.
FEW_VALUES = 12
# So many rare values show what a new one is like. Fewer would lend it their own quirks.
MANY_RARE = 30
# An average is taken over at most this many values, so that its row stays sparse.
MOST_AVERAGED = 100
POSTAL_NAME = re.compile(
    r"(.*[\W_])?((zip|post|postal|pin)[\W_]?code|zip5?|postal|plz|postleitzahl|cep|邮编|郵便番号)"
    r"|c[oó]d\w+[\W_]postal"
)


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
    missing_name: str
    #: The pooled values, or None if that feature takes every unseen value too.
    rare: list[str] | None
    #: Each feature's share of the training rows, which an unseen value gets. Without, it gets none.
    shares: list[float]
    #: Whether 1234 is 01234, as a spreadsheet saves it.
    ignores_zeros: bool = False

    def __post_init__(self) -> None:
        if len(self.shares) not in (0, len(self.values) + self.pooled):
            raise ValueError(f"{self.name!r} should have a share for each feature")

    @classmethod
    def fit(cls, table: Table, name: str, rows: np.ndarray, exact: bool = False) -> "Category":
        labels, codes = read_values(table, name, merge_missing=True)
        if ignores_zeros := _are_padded_codes(name, labels):
            labels = _respelled(table, name, labels, sorted(labels, key=len))
        counts = np.bincount(codes[rows], table.repeats_of(rows), len(labels))
        if not exact and case_matters(labels, counts, slips=0.1):
            exact = True
            table.note(f"Upper and lower case are kept apart in {quoted(name)}.")
        seen = merge_spellings(table, name, labels, counts, exact)
        missing = counts.sum() > sum(seen.values())
        rare = [value for value, count in seen.items() if count == 1 and len(seen) > FEW_VALUES]
        for value in rare:
            del seen[value]
        # However few they are, gaps may be the answer "None", which a frame cannot tell from them.
        values = [*seen] + [""] * bool(missing or not seen)
        places = label_positions(labels, values, exact, typed=False)
        places[places < 0] = len(values)
        sizes = np.bincount(places[codes[rows]], table.weights_of(rows), len(values) + bool(rare))
        fill = "" if "" in values else values[sizes[: len(values)].argmax()]
        sizes[np.argsort(-sizes, kind="stable")[MOST_AVERAGED:]] = 0
        listed, shares = rare if len(rare) < MANY_RARE else None, (sizes / sizes.sum()).tolist()
        spelled = read_labels(table, name)[0][(counts * [not label for label in labels]).argmax()]
        missing_name = spelled if missing and spelled else "(gap)"
        column = cls(name, values, bool(rare), fill, exact, True, missing_name, listed, shares)
        return replace(column, ignores_zeros=ignores_zeros)

    def refitted(self, table: Table, rows: np.ndarray) -> "Category":
        column = self.fit(table, self.name, rows, self.exact)
        return column if self.shares else replace(column, shares=[])

    def encode(self, table: Table) -> sparse.csr_matrix:
        labels, codes = read_values(table, self.name, self.merges_missing)
        labels, known = [label or self.fill for label in labels], self.values + (self.rare or [])
        if self.ignores_zeros:
            labels = _respelled(table, self.name, labels, known)
        places = label_positions(labels, known, self.exact, not is_text(table[self.name]))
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

    def unusual_cells(self, table: Table) -> dict[Unusual, int]:
        missing = count_missing(table, self.name, self.merges_missing)
        return {"filled" if self.fill else "empty": missing}

    def detail(self) -> str:
        values = [value for value in self.values if value]
        rare = "; rare ones pooled" if self.pooled else ""
        missing = "; a gap is its own value" if "" in self.values else ""
        return f"{counted(len(values), 'value')}: {listing(values, 3)}{rare}{missing}"

    def feature_names(self) -> list[str]:
        values = [value or self.missing_name for value in self.values] + ["(other)"] * self.pooled
        return [f"{self.name}={value}" for value in values]


def _are_padded_codes(name: str, labels: Sequence[str]) -> bool:
    """Postal codes, or others of one width. Where widths differ, 007 need not be 7."""
    if POSTAL_NAME.fullmatch(fold(name)):
        return True
    codes = [label for label in labels if label.isdecimal()]
    widths = {len(code) for code in codes}
    return len(widths) == 1 and widths.pop() > 3 and any(code[0] == "0" for code in codes)


def _respelled(table: Table, name: str, labels: list[str], known: list[str]) -> list[str]:
    """Each code with as many leading zeros as it has in `known`, where the last one counts."""
    spellings = {code.lstrip("0"): code for code in known if code.isdecimal()}
    codes = [spellings.get(x.removesuffix(".0").lstrip("0"), x) if x else x for x in labels]
    for label, code in zip(labels, codes, strict=True):
        if label.removesuffix(".0") != code.removesuffix(".0"):
            example = f"{quoted(label)} is read as {quoted(code)}"
            table.note(f"Leading zeros do not count in {quoted(name)}: {example}.")
            break
    return codes


def spelling_key(label: str, exact: bool) -> str:
    """Equal for two spellings of one value. Programs write 12 as 12.0 in a column with gaps."""
    if label.endswith(".0") and re.fullmatch(r"-?\d+\.0", label):
        return label[:-2]
    return unicodedata.normalize("NFC", label) if exact else fold(label)


def _groups(labels: Sequence[str], counts: np.ndarray, exact: bool) -> list[list[tuple[int, str]]]:
    """For each value in order, its (count, spelling) pairs, the commonest first."""
    groups = defaultdict(list)
    for label, count in zip(labels, counts.tolist(), strict=True):
        if count and label:
            groups[spelling_key(label, exact)].append((count, label))
    return [sorted(groups[value], key=lambda pair: (-pair[0], pair[1])) for value in sorted(groups)]


def case_matters(labels: Sequence[str], counts: np.ndarray, slips: float) -> bool:
    """Whether case tells values apart, as with the letters a and A or the genotypes Aa and AA.

    A letter's rarer case is taken for a typing slip if it is at most `slips` of the commoner.
    """
    groups = _groups(labels, counts, exact=False)
    clashes = [group for group in groups if len(group) > 1]
    if len(groups) == 1 and clashes:
        return len(clashes[0][0][1]) <= 3
    return any(len(group[0][1]) == 1 and group[1][0] > slips * group[0][0] for group in clashes)


def merge_spellings(
    table: Table, name: str, labels: Sequence[str], counts: np.ndarray, exact: bool
) -> dict[str, float]:
    """Each value under its commonest spelling, with its count. Merges go into the notes."""
    groups = _groups(labels, counts, exact)
    merged = [
        f"{listing((label for _, label in group[1:]), 3)} as {quoted(group[0][1])}"
        for group in groups
        if len(group) > 1
    ]
    if merged:
        more = f"; and {len(merged) - 5:,} more" if len(merged) > 5 else ""
        table.note(
            f"Merged spellings in {quoted(name)}: {'; '.join(merged[:5])}{more}. "
            "Set its type to label in data.types to keep them apart."
        )
    return {
        spelling_key(group[0][1], exact=True): sum(count for count, _ in group) for group in groups
    }


def label_positions(
    labels: Sequence[str], known: Sequence[str], exact: bool, typed: bool
) -> np.ndarray:
    """Each label's position in `known`, or -1.

    `typed` labels come from a column of numbers, where 007 has already become 7, and 1.50 1.5.
    """
    index = {spelling_key(label, exact): position for position, label in enumerate(known)}
    if typed:
        numbers = {_number(label): position for position, label in enumerate(known)}
        if len(numbers.keys() - {None}) == sum(_number(label) is not None for label in known):
            found = {x: numbers.get(_number(x), -1) for x in labels if _number(x) is not None}
            index = found | index
    return np.array([index.get(spelling_key(label, exact), -1) for label in labels], dtype=np.int64)


def _number(label: str) -> Decimal | None:
    return Decimal(label) if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)", label) else None
