"""Which labels are one value, spelled in several ways."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from thetalab.data.table import Table, fold
from thetalab.data.wording import listing, quoted


def key(label: str, exact: bool) -> str:
    """Equal for two spellings of one value. Programs write 12 as 12.0 in a column with gaps."""
    if label.endswith(".0") and re.fullmatch(r"-?\d+\.0", label):
        return label[:-2]
    return unicodedata.normalize("NFC", label) if exact else fold(label)


def _groups(labels: Sequence[str], counts: np.ndarray, exact: bool) -> list[list[tuple[int, str]]]:
    """For each value in order, its (count, spelling) pairs, the commonest first."""
    groups = defaultdict(list)
    for label, count in zip(labels, counts.tolist(), strict=True):
        if count and label:
            groups[key(label, exact)].append((count, label))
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


def merge(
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
    return {key(group[0][1], exact=True): sum(count for count, _ in group) for group in groups}


def positions(labels: Sequence[str], known: Sequence[str], exact: bool, typed: bool) -> np.ndarray:
    """Each label's position in `known`, or -1.

    `typed` labels come from a column of numbers, where 007 has already become 7, and 1.50 1.5.
    """
    index = {key(label, exact): position for position, label in enumerate(known)}
    if typed:
        numbers = {_number(label): position for position, label in enumerate(known)}
        if len(numbers.keys() - {None}) == sum(_number(label) is not None for label in known):
            found = {x: numbers.get(_number(x), -1) for x in labels if _number(x) is not None}
            index = found | index
    return np.array([index.get(key(label, exact), -1) for label in labels], dtype=np.int64)


def _number(label: str) -> Decimal | None:
    return Decimal(label) if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)", label) else None
