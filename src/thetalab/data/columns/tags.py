"""Lists of tags, such as wifi;pool;gym or ['red', 'big'], with one feature for each tag."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy import sparse

from thetalab.data.columns.base import Column, Unusual
from thetalab.data.columns.cells import MISSING, count_missing, read_values
from thetalab.data.columns.text import occurrences, presence
from thetalab.data.table import Table, fold
from thetalab.errors import UserError, counted, listing, quoted

#: These part little else than lists. The others also stand in names, places, dates and prose.
PLAIN_SEPARATORS, OTHER_SEPARATORS = ";|；", ",，、\n/"
USUAL_SEPARATORS = ";|,"
#: As Python, JSON, NumPy and PostgreSQL write a list.
BRACKETED = re.compile(r"""\[[^\[{]*\]|\{[^\[{]*\}|\(["'].*["'],?\)""", re.DOTALL)
QUOTED_ITEM = re.compile(r"""(["'])(.*?)\1""")
FIGURES = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?")
NAME_OR_PLACE = re.compile(r"(.*[\W_])?((full|sur)?name|address|location|place)")
# Among more tags than FEW_TAGS, those of a single row are left out.
FEW_TAGS, MAX_TAGS, SAMPLE = 50, 2000, 2000


def boundary(separators: str) -> str:
    """What stands between tags, as a pattern that ONNX Runtime reads alike."""
    brackets = r"""^[\[{]|[\]}]$|^\(["']|["'],?\)$|["']\s*,?\s*["']"""
    return "|".join([brackets, *map(re.escape, separators)])


def split(cells: Iterable[str], separators: str) -> list[list[str]]:
    """Each cell's tags, as they are spelled."""
    between = re.compile(boundary(separators))
    parts = ((" ".join(p.split()).strip("\"' ") for p in between.split(cell)) for cell in cells)
    return [[tag for tag in tags if tag.lower() not in MISSING] for tags in parts]


def holds_tags(name: str, labels: Sequence[str]) -> bool:
    """Whether these distinct values are lists, whose short parts recur from one to another."""
    in_brackets = _in_brackets(labels)
    return any(_are_tags(name, labels, mark, in_brackets) for mark in _marks(labels, in_brackets))


def _in_brackets(labels: Sequence[str]) -> bool:
    lists = [label for label in labels if BRACKETED.fullmatch(label)]
    is_object = any(re.match(r"""\{\s*(["']).*?\1\s*:""", label) for label in lists)
    has_items = any(re.search(r"""[,"']""", label) for label in lists)
    return len(lists) > 0.9 * len(labels) and has_items and not is_object


def _marks(labels: Sequence[str], in_brackets: bool) -> list[str]:
    """The separators that these values might have, the likeliest first."""
    if in_brackets:
        items = (item for label in labels for _, item in QUOTED_ITEM.findall(label))
        all_quoted = all(label[1:2] in "\"']})" for label in labels)
        return ["" if all_quoted and any("," in item for item in items) else ","]
    text = "\0".join(labels)
    present = (mark for mark in PLAIN_SEPARATORS + OTHER_SEPARATORS if mark in text)
    return [mark for mark in present if sum(mark in x for x in labels) > 0.1 * len(labels)]


def _are_tags(name: str, labels: Sequence[str], mark: str, in_brackets: bool) -> bool:
    lists = [tags for tags in split(map(str.lower, labels), mark) if tags]
    if not (counts := Counter(chain.from_iterable(lists))):
        return False
    lengths = Counter(map(len, lists))
    one_length = max(lengths.values()) > 0.9 * len(lists)
    words = sum(len(tag.split()) * n for tag, n in counts.items()) / counts.total()
    recurring = sum(n for n in counts.values() if n > 1) / counts.total()
    figures = [tag for tag in counts if FIGURES.fullmatch(tag)]
    if len(figures) > len(counts) / 2 and (one_length or not all(map(str.isdigit, figures))):
        return False  # a vector or a point
    if in_brackets:
        return words <= 8
    if recurring < 0.6 or sum(label[-1] in ".!?。" for label in labels) > len(labels) / 2:
        return False
    if mark in PLAIN_SEPARATORS:
        return words <= 8
    if any(tag[0].isdigit() for tag in counts) and mark == "/":
        return False  # dates and fractions
    if len(figures) > len(counts) / 2 and (max(lengths) < 3 or any(len(x) == 3 for x in figures)):
        return False  # 1,5 and 1,234,567
    if words > 4 or NAME_OR_PLACE.fullmatch(fold(name)):
        return False
    # Each part of a name or an address keeps to its place, counted from one end or the other.
    moved = min(_out_of_place(lists), _out_of_place([tags[::-1] for tags in lists]))
    return moved > (0.3 if one_length else 0.2)


def _out_of_place(lists: list[list[str]]) -> float:
    """The share of the tags that stand elsewhere in their list than they mostly do."""
    counts = Counter(pair for tags in lists for pair in enumerate(tags))
    at_home = {tag: count for (_, tag), count in reversed(counts.most_common())}
    return 1 - sum(at_home.values()) / counts.total()


def _separators(name: str, labels: Sequence[str]) -> str:
    """The column's own separator, and the usual ones that no tag has, for later files."""
    sample = labels[:SAMPLE]
    marks = _marks(sample, in_brackets := _in_brackets(sample))
    fitting = [mark for mark in marks if _are_tags(name, sample, mark, in_brackets)]
    text = "\0".join(labels)
    own = [*fitting, *marks, *(mark for mark in USUAL_SEPARATORS if mark in text), ""][0]
    inside = set("".join(set(chain.from_iterable(split(labels, own)))))
    return "".join(dict.fromkeys(mark for mark in own + USUAL_SEPARATORS if mark not in inside))


@dataclass
class Tags(Column):
    kind = "tags"
    separators: str
    tags: list[str]
    #: Tags that training saw, and that have no feature.
    n_rare: int

    @classmethod
    def fit(
        cls, table: Table, name: str, rows: np.ndarray, separators: str | None = None
    ) -> "Tags":
        labels, codes = read_values(table, name, merge_missing=True)
        counts = np.bincount(codes[rows], table.repeats_of(rows), len(labels))
        seen = [i for i in np.flatnonzero(counts).tolist() if labels[i]]
        cells = [labels[i] for i in seen]
        separators = _separators(name, cells) if separators is None else separators
        lists = split(cells, separators)
        spellings = Counter(chain.from_iterable(lists)).most_common()
        if not spellings:
            raise UserError(f"{quoted(name)} has no tag in the training rows. Add it to data.drop.")
        keys = {tag: fold(tag) for tag, _ in spellings}
        usual = {keys[tag]: tag for tag, _ in reversed(spellings)}
        has_tag, found = presence(map(keys.__getitem__, tags) for tags in lists)
        rows_with = dict(zip(found, has_tag.T @ counts[seen], strict=True))
        shared = [key for key in found if rows_with[key] > 1 or len(found) <= FEW_TAGS]
        kept = sorted(shared or found, key=lambda key: (-rows_with[key], key))[:MAX_TAGS]
        table.note(
            f"{quoted(name)} holds lists such as {quoted(max(cells[:5], key=len))}, so each tag is "
            "a feature. data.types overrides that."
        )
        return cls(name, separators, [usual[key] for key in sorted(kept)], len(found) - len(kept))

    def refitted(self, table: Table, rows: np.ndarray) -> "Tags":
        has_tags = self.encode(table.aside())[rows].nnz
        return self.fit(table, self.name, rows, self.separators) if has_tags else self

    def encode(self, table: Table) -> sparse.csr_matrix:
        labels, codes = read_values(table, self.name, merge_missing=True)
        lists, known = split(labels, self.separators), [fold(tag) for tag in self.tags]
        keys = {tag: fold(tag) for tag in dict.fromkeys(chain.from_iterable(lists))}
        if not self.n_rare and (unseen := set(keys.values()).difference(known)):
            table.note(
                f"{quoted(self.name)} has tags that training did not see, which count for "
                f"nothing: {listing(sorted(unseen), 5)}."
            )
        return occurrences((sorted({keys[tag] for tag in tags}) for tags in lists), known)[codes]

    def unusual_cells(self, table: Table) -> dict[Unusual, int]:
        return {"empty": count_missing(table, self.name, merge_missing=True)}

    def detail(self) -> str:
        rare = f"; {self.n_rare:,} rare ones left out" if self.n_rare else ""
        return f"{counted(len(self.tags), 'tag')}: {listing(self.tags, 3)}{rare}"

    def feature_names(self) -> list[str]:
        return [f"{self.name}={tag}" for tag in self.tags]
