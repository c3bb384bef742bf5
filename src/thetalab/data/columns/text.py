"""Free text as tf-idf over words."""

import re
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from thetalab.data.columns import counts
from thetalab.data.columns.base import Column, Oddity
from thetalab.data.columns.cells import count_gaps, read_values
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
    merges_missing: bool = True

    @classmethod
    def fit(cls, table: Table, name: str, rows: np.ndarray) -> "Text":
        texts, codes = read_values(table, name, merge_missing=True)
        has_word, every = counts.presence(words(texts[code]) for code in codes[rows])
        kept, total = counts.commonest(has_word, every, table, rows, MAX_WORDS)
        return cls(name, {w: float(counts.inverse_frequency(n, total)) for w, n in kept.items()})

    def refitted(self, table: Table, rows: np.ndarray) -> "Text":
        return self.fit(table, self.name, rows)

    def encode(self, table: Table) -> sparse.csr_matrix:
        texts, codes = read_values(table, self.name, self.merges_missing)
        vocabulary = sorted(self.idf)
        found = counts.occurrences(map(words, texts), vocabulary)
        return counts.tf_idf(found, np.array([self.idf[word] for word in vocabulary]))[codes]

    def oddities(self, table: Table) -> dict[Oddity, int]:
        return {"empty": count_gaps(table, self.name, self.merges_missing)}

    def detail(self) -> str:
        return f"tf-idf over {counted(len(self.idf), 'word')}"

    def feature_names(self) -> list[str]:
        return [f"{self.name}: {word}" for word in sorted(self.idf)]
