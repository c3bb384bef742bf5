"""A message as the course's word-presence vector, or as tf-idf over character n-grams."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import sparse

from thetalab.apps.spam import tokens
from thetalab.apps.spam.messages import Messages, joined
from thetalab.data.columns.base import Column
from thetalab.data.columns.text import (
    commonest,
    inverse_frequency,
    occurrences,
    presence,
    tf_idf,
)
from thetalab.data.options import DataOptions
from thetalab.data.table import Table
from thetalab.errors import UserError, counted, listing

MAX_WORDS = 20_000
MAX_GRAMS = 200_000
# At length 1, a row spread over hundreds of n-grams is too faint for the usual λ = 1 and C = 1.
ROW_LENGTH = 5


def language(options: DataOptions) -> str | None:
    stem = str(options.stem or "none")
    return {"True": "english", "False": None, "none": None}.get(stem, stem)


@dataclass
class Message(Column):
    kind = "message"
    always_sparse = reads_whole_row = True
    how_to_label = "Sort mail into ham/ and spam/, name a table's labels with data.target"
    parts: list[str]  # the columns whose text is joined
    terms: Literal["words", "ngrams"]
    stem: str | None
    fold_case: bool
    rows: float
    rows_with: dict[str, float]  # for each term, how many training rows have it, by weight

    @classmethod
    def fit_table(cls, table: Table, rows: np.ndarray, options: DataOptions) -> "Message":
        assert isinstance(table, Messages)
        parts, stem = table.message_parts, language(options)
        terms: Literal["words", "ngrams"] = "words" if options.messages == "words" else "ngrams"
        column = cls(parts[-1], parts, terms, stem, options.fold_case, len(rows), {})
        has_word, word_has_term, every = column._factors(table)
        most = MAX_WORDS if terms == "words" else MAX_GRAMS
        has_term = has_word[rows] @ word_has_term
        column.rows_with, column.rows = commonest(has_term, every, table, rows, most)
        if not column.rows_with:
            raise UserError(
                f"No training message in {table.source} has a word in {listing(parts)}."
            )
        return column

    def adopted(self, table: Table, target: str | None, weight: str | None) -> Table | None:
        """Text and labels serve under any names, so that mail and tables can take turns."""
        if not isinstance(table, Messages):
            return None
        columns = {self.name: joined(table, table.message_parts)}
        if weight and table.find(weight):
            columns[weight] = table[weight]
        if target := table.target and target:
            columns[target] = table[str(table.target)]
        return replace(table, columns=columns, message_parts=[self.name], target=target)

    def words(self, table: Table) -> tuple[sparse.csr_matrix, list[str]]:
        """Which row has which word, and the words."""
        parts = table.message_parts if isinstance(table, Messages) else self.parts
        if (key := ("chunks", *parts)) not in table.cache:
            texts = (text.as_py() for text in joined(table, parts))
            table.cache[key] = presence(map(tokens.chunks, texts))
        has_chunk, chunks = table.cache[key]
        rules = self.terms == "words", self.fold_case, tokens.stemmer(self.stem)
        chunk_has_word, words = presence(tokens.words(chunk, *rules) for chunk in chunks)
        return has_chunk @ chunk_has_word, words

    def _factors(self, table: Table) -> tuple[sparse.csr_matrix, sparse.csr_matrix, list[str]]:
        """Rows × words and words × terms, whose product cuts each word into n-grams only once."""
        if (key := ("terms", self.terms, self.stem, self.fold_case)) not in table.cache:
            has_word, words = self.words(table)
            terms = map(tokens.grams, words) if self.terms == "ngrams" else ([w] for w in words)
            table.cache[key] = has_word, *presence(terms)
        return table.cache[key]

    def encode(self, table: Table) -> sparse.csr_matrix:
        has_word, word_has_term, every = self._factors(table)
        vocabulary = sorted(self.rows_with)
        is_known = occurrences(([term] for term in every), vocabulary).astype(bool)
        # Transposing twice puts each row's entries in order, and is quicker than sorting them.
        found = (has_word @ (word_has_term @ is_known)).tocsc().tocsr()
        if self.terms == "words":
            return found.astype(np.float64)
        rows_with = np.array([self.rows_with[term] for term in vocabulary])
        x = tf_idf(found, inverse_frequency(rows_with, self.rows))
        x.data *= ROW_LENGTH
        return x

    def detail(self) -> str:
        size = len(self.rows_with)
        if self.terms == "words":
            features = f"presence of {counted(size, 'word')}"
        else:
            features = f"tf-idf over {counted(size, 'character n-gram')}"
        others = f" with {listing(self.parts[:-1])}" if len(self.parts) > 1 else ""
        stems = f"{self.stem} stems" if self.stem else "no stemming"
        return f"{features}{others}; {stems}; case {'folded' if self.fold_case else 'kept'}"

    def sources(self) -> list[str]:
        return self.parts

    def feature_names(self) -> list[str]:
        terms = sorted(self.rows_with)
        return terms if self.terms == "words" else [f"'{term}'" for term in terms]
