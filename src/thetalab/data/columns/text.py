"""Free text as sparse rows: tf-idf over its words, or counts of its substrings."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from thetalab.data.columns.base import Column, Unusual
from thetalab.data.columns.cells import count_missing, read_values
from thetalab.data.table import Table, fold
from thetalab.errors import UserError, counted

MAX_WORDS = 20_000
# Chinese and Japanese are written without spaces, so each character counts as a word.
UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")
MAX_SUBSTRINGS = 5_000_000


def occurrences(texts: Iterable[Iterable[str]], vocabulary: Sequence[str]) -> sparse.csr_matrix:
    """A row for each text, with a 1 for each time that it has a term. Repeats are not summed."""
    index = {term: position for position, term in enumerate(vocabulary)}
    return _rows(
        ((index[term] for term in terms if term in index) for terms in texts), index, float
    )


def presence(texts: Iterable[Iterable[str]]) -> tuple[sparse.csr_matrix, list[str]]:
    """Which text has which term, and the terms in the order that they were met."""
    index: defaultdict[str, int] = defaultdict(lambda: len(index))
    x = _rows((map(index.__getitem__, terms) for terms in texts), index, bool)
    x.sum_duplicates()
    return x, list(index)


def _rows(
    texts: Iterable[Iterable[int]], index: Mapping[str, int], kind: type
) -> sparse.csr_matrix:
    features, starts = array("i"), [0]
    for positions in texts:
        features.extend(positions)
        starts.append(len(features))
    ones: np.ndarray = np.ones(len(features), kind)
    entries = ones, np.array(features, dtype=np.int32), starts
    return sparse.csr_matrix(entries, shape=(len(starts) - 1, len(index)))


def commonest(
    has_term: sparse.csr_matrix, terms: Sequence[str], table: Table, rows: np.ndarray, most: int
) -> tuple[dict[str, float], float]:
    """In alphabetical order, the weight of the rows that have each term; and that of all rows.

    `has_term` has a row for each of `rows`. A term of a single row is kept only if all are such.
    """

    def totals(weights: np.ndarray | None) -> np.ndarray:
        of_entries = None if weights is None else weights.repeat(np.diff(has_term.indptr))
        return np.bincount(has_term.indices, of_entries, len(terms))

    seen, weights = totals(table.repeats_of(rows)), table.weights_of(rows)
    rows_with = (seen if weights is None else totals(weights)).tolist()
    shared = np.flatnonzero(seen > 1 if (seen > 1).any() else seen).tolist()
    kept = sorted(shared, key=lambda j: (-rows_with[j], terms[j]))[:most]
    total = len(rows) if weights is None else float(weights.sum())
    return dict(sorted((terms[j], rows_with[j]) for j in kept)), total


def inverse_frequency(rows_with: float | np.ndarray, rows: float) -> np.ndarray:
    return np.asarray(np.log((1 + rows) / (1 + rows_with)) + 1)


def tf_idf(found: sparse.csr_matrix, idf: np.ndarray) -> sparse.csr_matrix:
    """Rows of length 1, or 0 for a text with no known term."""
    x = sparse.csr_matrix((idf[found.indices], found.indices, found.indptr), shape=found.shape)
    x.sum_duplicates()
    lengths = np.sqrt(x.power(2) @ np.ones(x.shape[1]))
    x.data /= np.repeat(lengths, np.diff(x.indptr))
    return x


def words(text: str) -> list[str]:
    return WORD.findall(fold(text))


@dataclass
class Text(Column):
    kind = "text"
    idf: dict[str, float]
    runs: dict[str, float] = field(default_factory=dict)
    length: float = 1.0
    words_only: bool = True
    merges_missing: bool = True

    @classmethod
    def fit(cls, table: Table, name: str, rows: np.ndarray) -> "Text":
        texts, codes = read_values(table, name, merge_missing=True)
        has_word, every = presence(words(texts[code]) for code in codes[rows])
        kept, total = commonest(has_word, every, table, rows, MAX_WORDS)
        return cls(name, {w: float(inverse_frequency(n, total)) for w, n in kept.items()})

    def refitted(self, table: Table, rows: np.ndarray) -> "Text":
        return self.fit(table, self.name, rows)

    def encode(self, table: Table) -> sparse.csr_matrix:
        texts, codes = read_values(table, self.name, self.merges_missing)
        vocabulary = sorted(self.idf)
        found = occurrences(map(words, texts), vocabulary)
        return tf_idf(found, np.array([self.idf[word] for word in vocabulary]))[codes]

    def unusual_cells(self, table: Table) -> dict[Unusual, int]:
        return {"empty": count_missing(table, self.name, self.merges_missing)}

    def detail(self) -> str:
        return f"tf-idf over {counted(len(self.idf), 'word')}"

    def feature_names(self) -> list[str]:
        return [f"{self.name}: {word}" for word in sorted(self.idf)]


@dataclass
class Substrings(Column):
    """A substring that no training row has adds nothing to the kernel, so it needs no column."""

    kind = "substrings"
    always_sparse = True
    vocabulary: list[str]
    merges_missing: bool = True

    @classmethod
    def fit(cls, table: Table, name: str, rows: np.ndarray, length: int) -> "Substrings":
        texts, codes = read_values(table, name, merge_missing=True)
        return cls.of(name, (texts[code] for code in np.unique(codes[rows])), length)

    @classmethod
    def of(cls, name: str, texts: Iterable[str], length: int) -> "Substrings":
        found: set[str] = set()
        for text in texts:
            found.update(_substrings(text, length))
            if len(found) > MAX_SUBSTRINGS:
                raise UserError(
                    f"The text has over {MAX_SUBSTRINGS:,} different substrings of {length} "
                    "characters. Lower substring_length."
                )
        if not found:
            raise UserError(f"No text is {length} characters long. Lower substring_length.")
        return cls(name, sorted(found))

    def refitted(self, table: Table, rows: np.ndarray) -> "Substrings":
        return self.fit(table, self.name, rows, len(self.vocabulary[0]))

    def encode(self, table: Table) -> sparse.csr_matrix:
        texts, codes = read_values(table, self.name, self.merges_missing)
        return self.counts(texts)[codes]

    def counts(self, texts: Sequence[str]) -> sparse.csr_matrix:
        length = len(self.vocabulary[0])
        x = occurrences((_substrings(text, length) for text in texts), self.vocabulary)
        x.sum_duplicates()
        return x

    def detail(self) -> str:
        substrings = counted(len(self.vocabulary), "substring")
        return f"counts of {substrings} of length {len(self.vocabulary[0])}"

    def feature_names(self) -> list[str]:
        return [f"{self.name}: '{substring}'" for substring in self.vocabulary]


def _substrings(text: str, length: int) -> Iterator[str]:
    return (text[start : start + length] for start in range(len(text) - length + 1))
