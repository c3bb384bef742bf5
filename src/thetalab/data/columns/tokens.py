"""Cutting many texts at once into tokens, pairs of tokens and runs of characters.

A token is a word or any other single character. Each character's role depends on that character
alone, so a runtime without a tokenizer can find the same tokens.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from thetalab.data.table import fold

# Chinese and Japanese are written without spaces, so each character counts as a word.
UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
RUN_LENGTHS = (3, 4)
_IS_UNSPACED = re.compile(f"[{UNSPACED}]").match


def joins_words(character: str) -> bool:
    """Letters and digits do, and so do marks, such as the vowel signs of Hindi."""
    return unicodedata.category(character)[0] in "LNM" and not _IS_UNSPACED(character)


def runs_of(token: str) -> Iterator[str]:
    """A space in a run marks the start or the end of the word. The whole word is no run."""
    padded = f" {token} "
    for length in RUN_LENGTHS:
        if length < len(padded):
            yield from (padded[at : at + length] for at in range(len(padded) - length + 1))


@dataclass
class Tokens:
    """The tokens of several texts, in the order that they are read."""

    distinct: pa.Array
    #: For each token, its position in `distinct` and the position of its text.
    codes: np.ndarray
    rows: np.ndarray
    n_texts: int

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Tokens":
        folded = [fold(text) for text in texts]
        points = np.frombuffer(" ".join(["", *folded]).encode("utf-32-le"), "<u4")
        is_letter = np.bincount(points) > 0
        is_letter[is_letter] = [joins_words(chr(point)) for point in np.flatnonzero(is_letter)]
        in_word, is_ink = is_letter[points], points != ord(" ")
        starts = is_ink.copy()
        starts[1:] &= ~(in_word[1:] & in_word[:-1])
        ink = points[is_ink]
        offsets = np.append(np.flatnonzero(starts[is_ink]), len(ink)) * ink.itemsize
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(ink)]
        coded = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
        coded = coded.dictionary_encode()
        distinct = [token.decode("utf-32-le") for token in coded.dictionary.to_pylist()]
        ends = np.cumsum([len(text) + 1 for text in folded])
        rows = np.searchsorted(ends, np.flatnonzero(starts), side="right")
        return cls(pa.array(distinct, pa.string()), coded.indices.to_numpy(), rows, len(texts))

    def counts(self) -> sparse.csr_matrix:
        """How often each text has each of `distinct`."""
        return self._counted(self.rows, self.codes, len(self.distinct))

    def with_pairs(self) -> tuple[sparse.csr_matrix, pa.Array]:
        """How often each text has each token and each pair of neighbours; and those terms."""
        n, is_pair = len(self.distinct), self.rows[1:] == self.rows[:-1]
        numbered = self.codes[:-1].astype(np.int64) * n + self.codes[1:]
        coded = pa.array(numbered[is_pair]).dictionary_encode()
        first, second = map(self.distinct.take, np.divmod(coded.dictionary.to_numpy(), n))
        terms = pa.concat_arrays([self.distinct, pc.binary_join_element_wise(first, second, " ")])
        rows = np.concatenate([self.rows, self.rows[1:][is_pair]])
        codes = np.concatenate([self.codes, n + coded.indices.to_numpy()])
        return self._counted(rows, codes, len(terms)), terms

    def _counted(self, rows: np.ndarray, codes: np.ndarray, width: int) -> sparse.csr_matrix:
        return sparse.csr_matrix((np.ones(len(rows)), (rows, codes)), (self.n_texts, width))
