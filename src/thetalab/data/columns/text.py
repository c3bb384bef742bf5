"""Free text as tf-idf over words."""

import re
from array import array
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from thetalab.data.columns.base import Column
from thetalab.data.columns.cells import read_labels
from thetalab.data.table import Table, fold
from thetalab.data.wording import counted

MAX_WORDS = 20_000
# Chinese and Japanese are written without spaces, so each character counts as a word.
UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")


def words(text: str) -> list[str]:
    return WORD.findall(fold(text))


@dataclass
class Text(Column):
    kind = "text"
    idf: dict[str, float]

    @classmethod
    def fit(cls, table: Table, name: str, rows: np.ndarray) -> "Text":
        texts, codes = read_labels(table, name)
        rows_with = Counter(word for code in codes[rows] for word in set(words(texts[code])))
        ranked = sorted(rows_with, key=lambda word: (-rows_with[word], word))[:MAX_WORDS]
        kept = [word for word in ranked if rows_with[word] > 1] or ranked
        idf = {word: float(np.log((1 + len(rows)) / (1 + rows_with[word])) + 1) for word in kept}
        return cls(name, dict(sorted(idf.items())))

    def encode(self, table: Table) -> sparse.csr_matrix:
        texts, codes = read_labels(table, self.name)
        vocabulary = sorted(self.idf)
        index = {word: position for position, word in enumerate(vocabulary)}
        features, starts = array("q"), [0]
        for text in texts:
            features.extend(index[word] for word in words(text) if word in index)
            starts.append(len(features))
        found = np.array(features, dtype=np.int64)
        weights = np.array([self.idf[word] for word in vocabulary])[found]
        x = sparse.csr_matrix((weights, found, starts), shape=(len(texts), len(index)))
        x.sum_duplicates()
        lengths = np.sqrt(x.power(2) @ np.ones(len(index)))
        x.data /= np.repeat(lengths, np.diff(x.indptr))
        return x[codes]

    def detail(self) -> str:
        return f"tf-idf over {counted(len(self.idf), 'word')}"

    def feature_names(self) -> list[str]:
        return [f"{self.name}: {word}" for word in sorted(self.idf)]
