"""Counting the terms of texts into sparse rows, and weighing them by tf-idf."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy import sparse

from thetalab.data.table import Table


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
