"""Counting the terms of texts into sparse rows, and weighing them by tf-idf."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy import sparse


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


def commonest(rows_with: Mapping[str, int], most: int) -> list[str]:
    """In alphabetical order. A term of a single row is kept only if all are such."""
    shared = [term for term, count in rows_with.items() if count > 1] or list(rows_with)
    return sorted(sorted(shared, key=lambda term: (-rows_with[term], term))[:most])


def inverse_frequency(rows_with: float | np.ndarray, rows: int) -> np.ndarray:
    return np.asarray(np.log((1 + rows) / (1 + rows_with)) + 1)


def tf_idf(found: sparse.csr_matrix, idf: np.ndarray) -> sparse.csr_matrix:
    """Rows of length 1, or 0 for a text with no known term."""
    x = sparse.csr_matrix((idf[found.indices], found.indices, found.indptr), shape=found.shape)
    x.sum_duplicates()
    lengths = np.sqrt(x.power(2) @ np.ones(x.shape[1]))
    x.data /= np.repeat(lengths, np.diff(x.indptr))
    return x
