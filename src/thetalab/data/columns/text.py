"""Free text as sparse rows: tf-idf over words, pairs and runs, or counts of its substrings."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from thetalab.data.columns.base import Column, Unusual
from thetalab.data.columns.cells import count_missing, mask, read_values
from thetalab.data.columns.tokens import UNSPACED, Tokens, runs_of
from thetalab.data.table import Table, fold
from thetalab.errors import UserError, counted

MAX_TERMS, MAX_RUNS, BRIEF_TERMS = 100_000, 30_000, 8000
#: The most text that a vocabulary is learned from, and about the most that is encoded at once.
MAX_CHARACTERS, PIECE_CHARACTERS = 10_000_000, 2_000_000
# A text has about four times as many runs as tokens and pairs, so this gives both an equal say.
RUN_WEIGHT = 0.5
# At λ = 1, shorter rows underfit a telling text, and longer ones overfit an idle one.
ROW_LENGTH = 2.0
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


def tf_idf(
    found: sparse.csr_matrix, idf: np.ndarray, tf: float | np.ndarray = 1.0
) -> sparse.csr_matrix:
    """Rows of length 1, or 0 for a text with no known term. `tf` is for each entry of `found`."""
    x = sparse.csr_matrix((tf * idf[found.indices], found.indices, found.indptr), found.shape)
    x.sum_duplicates()
    lengths = np.sqrt(x.power(2) @ np.ones(x.shape[1]))
    x.data /= np.repeat(lengths, np.diff(x.indptr))
    return x


@dataclass
class Text(Column):
    """Each feature is (1 + log count) × weight, in a row that is scaled to `length`."""

    kind = "text"
    #: The weights of tokens and of pairs, which have a space between their tokens.
    idf: dict[str, float]
    #: The weights of runs of characters.
    runs: dict[str, float]
    length: float = ROW_LENGTH
    #: Plain counts of `WORD`, without punctuation, pairs or runs.
    words_only: bool = False
    merges_missing: bool = True
    #: The number of features, where it is below that of the terms, and the rarer terms share them.
    width: int | None = None

    @classmethod
    def fit(cls, table: Table, name: str, rows: np.ndarray, is_brief: bool = False) -> "Text":
        """A brief vocabulary has only the commonest tokens and pairs."""
        texts, codes = read_values(table, name, merge_missing=True)
        sizes = np.array([len(text) for text in texts], dtype=int)[codes]
        if is_large := sizes[rows].sum() > MAX_CHARACTERS:
            rows = np.random.default_rng(0).permutation(rows)
            rows = rows[: 1 + np.searchsorted(sizes[rows].cumsum(), MAX_CHARACTERS)]
        tokens = Tokens.of([texts[code] for code in codes[rows]])

        def weights(x: sparse.csr_matrix, terms: list[str], most: int) -> dict[str, float]:
            kept, total = commonest(x, terms, table, rows, most)
            idf = inverse_frequency(np.array([*kept.values()]), total)
            return dict(zip(kept, idf.tolist(), strict=True))

        counts, terms = tokens.with_pairs()
        idf = weights(counts, terms.to_pylist(), BRIEF_TERMS if is_brief else MAX_TERMS)
        # Runs take the most memory, and a great deal of text shows each form of a word.
        if is_large or is_brief:
            return cls(name, idf, {})
        has_run, every = presence(map(runs_of, tokens.distinct.to_pylist()))
        runs = weights(tokens.counts() @ has_run, every, MAX_RUNS)
        return cls(name, idf, {run: RUN_WEIGHT * weight for run, weight in runs.items()})

    def refitted(self, table: Table, rows: np.ndarray) -> "Text":
        return self.fit(table, self.name, rows, not self.runs and len(self.idf) <= BRIEF_TERMS)

    def narrowed(self, most: int) -> "Text":
        """With its commonest tokens and pairs, and then runs, up to this number in all."""

        def kept(weights: dict[str, float], count: int) -> dict[str, float]:
            return {t: weights[t] for t in sorted(sorted(weights, key=weights.__getitem__)[:count])}

        idf = kept(self.idf, most)
        return replace(self, idf=idf, runs=kept(self.runs, most - len(idf)))

    def weights(self) -> np.ndarray:
        """Of the tokens and pairs, and then of the runs, each in alphabetical order."""
        return np.array([own[term] for own in (self.idf, self.runs) for term in sorted(own)], float)

    def places(self) -> np.ndarray:
        """The feature that each term adds to.

        The commonest terms have half of `width` to themselves, as they would drown any other. The
        rest are dealt out in turn. One of very many classes goes by few terms, which seldom meet.
        """
        if self.width is None:
            return np.arange(len(self.idf) + len(self.runs))
        rarity = self.weights()
        rarity[len(self.idf) :] /= RUN_WEIGHT
        rank, alone = rarity.argsort(kind="stable").argsort(), self.width // 2
        return np.where(rank < alone, rank, alone + (rank - alone) % (self.width - alone))

    def encode(self, table: Table) -> sparse.csr_matrix:
        texts, codes = read_values(table, self.name, self.merges_missing)
        terms, runs, weights = sorted(self.idf), sorted(self.runs), self.weights()
        if self.words_only:
            found = occurrences((WORD.findall(fold(text)) for text in texts), terms)
            return tf_idf(found, weights)[codes]
        vocabulary = pa.array(terms, pa.string())

        def features(piece: list[str]) -> sparse.csr_matrix:
            x = _counts(Tokens.of(piece), vocabulary, runs)
            x.data = 1 + np.log(x.data)
            return tf_idf(x, weights, x.data) * self.length

        x = sparse.vstack([*map(features, _pieces(texts))], format="csr")
        if self.width is not None:
            x = sparse.csr_matrix(
                (x.data, self.places()[x.indices], x.indptr), (len(texts), self.width)
            )
            x.sum_duplicates()
        return x if len(texts) == len(codes) and (np.diff(codes) == 1).all() else x[codes]

    def unusual_cells(self, table: Table) -> dict[Unusual, int]:
        return {"empty": count_missing(table, self.name, self.merges_missing)}

    def detail(self) -> str:
        pairs = sum(" " in term for term in self.idf)
        more = {"pair": pairs, "word part": len(self.runs)}
        kinds = [counted(len(self.idf) - pairs, "word")]
        kinds += [counted(n, kind) for kind, n in more.items() if n]
        shared = f", in {counted(self.width, 'feature')}" if self.width else ""
        return f"tf-idf over {', '.join(kinds)}{shared}"

    def feature_names(self) -> list[str]:
        parts = [f"{_with_ellipses(run)} (part of a word)" for run in sorted(self.runs)]
        sharers = defaultdict[int, list[str]](list)
        for place, term in zip(self.places().tolist(), sorted(self.idf) + parts, strict=True):
            sharers[place].append(term)
        return [f"{self.name}: {' | '.join(sharers[place])}" for place in sorted(sharers)]


def _pieces(texts: list[str]) -> Iterator[list[str]]:
    piece_of = np.cumsum([len(text) + 1 for text in texts]) // PIECE_CHARACTERS
    edges = [0, *np.flatnonzero(np.diff(piece_of)) + 1, len(texts)]
    return (texts[start:end] for start, end in pairwise(edges))


def _counts(tokens: Tokens, vocabulary: pa.Array, runs: list[str]) -> sparse.csr_matrix:
    counts, terms = tokens.with_pairs()
    found = pc.index_in(terms, vocabulary)
    known = np.flatnonzero(mask(found.is_valid()))
    entries = np.ones(len(known)), (known, found.drop_null().to_numpy())
    x = counts @ sparse.csr_matrix(entries, (len(terms), len(vocabulary)))
    if not runs:
        return x
    in_token = occurrences(map(runs_of, tokens.distinct.to_pylist()), runs)
    return sparse.hstack([x, tokens.counts() @ in_token], format="csr")


def _with_ellipses(run: str) -> str:
    return f"…{run}…".replace("… ", "").replace(" …", "")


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
