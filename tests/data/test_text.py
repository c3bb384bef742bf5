"""Text columns: tokens, pairs and runs of characters."""

import re
from dataclasses import replace

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from thetalab.data import as_table
from thetalab.data.columns import text
from thetalab.data.columns.tokens import Tokens

WORDS = ["not", "Good", "good!", "goodness", "bad,", "a", "is", "Café", "don't", "42"]
TEXTS = [" ".join(np.random.default_rng(i).choice(WORDS, 1 + i % 9)) for i in range(60)]


@pytest.fixture
def fitted(column):
    def fitted(texts):
        dataset = column(texts, types={"x": "text"})
        return dataset.encoder, dataset.parts["train"].x

    return fitted


def test_features_are_scikit_learns(fitted):
    def runs(cell):
        padded = [f" {word} " for word in re.findall(r"\w+", cell.lower())]
        found = [w[i : i + n] for w in padded for n in (3, 4) for i in range(len(w) - n + 1)]
        return [run for run in found if run not in padded]

    options = {"min_df": 2, "sublinear_tf": True, "norm": None}
    terms = TfidfVectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2), **options)
    parts = TfidfVectorizer(analyzer=runs, **options)
    blocks = terms.fit_transform(TEXTS).toarray(), parts.fit_transform(TEXTS).toarray() / 2
    np.testing.assert_allclose(fitted(TEXTS)[1], 2 * normalize(np.hstack(blocks)))


@pytest.mark.parametrize("width", [1, 8, 25])
def test_a_shared_feature_is_the_sum_of_the_terms_that_it_names(fitted, width):
    encoder, x = fitted(TEXTS)
    terms = [name.removeprefix("x: ") for name in encoder.feature_names]
    shared = replace(encoder.columns[0], width=width)
    sharers = [name.removeprefix("x: ").split(" | ") for name in shared.feature_names()]
    assert sorted(term for some in sharers for term in some) == sorted(terms)
    sums = [x[:, [terms.index(term) for term in some]].sum(1) for some in sharers]
    np.testing.assert_allclose(shared.encode(as_table({"x": TEXTS})).toarray().T, sums)
    rows_with = dict(zip(terms, (x > 0).sum(0), strict=True))
    alone = [rows_with[term] for (term,) in sharers[: width // 2]]
    assert alone == sorted(rows_with.values(), reverse=True)[: width // 2]


def test_words_only_are_plain_tf_idf(fitted, later):
    peer, encoder = TfidfVectorizer(token_pattern=r"\w+").fit(TEXTS), fitted(TEXTS)[0]
    idf = dict(zip(peer.get_feature_names_out(), peer.idf_, strict=True))
    old = replace(encoder.columns[0], idf=idf, runs={}, length=1.0, words_only=True)
    x = old.encode(later(encoder, "x\ty\n" + "".join(f"{cell}\t0\n" for cell in TEXTS)))
    np.testing.assert_allclose(x.toarray(), peer.transform(TEXTS).toarray())


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("Don't\tSTOP_now!!", "don ' t stop _ now ! !"),
        ("Cafe\u0301 Straße ＡＢ", "café strasse ab"),
        ("不好用ok😀", "不 好 用 ok 😀"),
        ("अच्छा नहीं", "अच्छा नहीं"),
        ("", ""),
    ],
)
def test_tokens(cell, expected):
    tokens = Tokens.of(["", cell, ""])
    assert tokens.distinct.take(tokens.codes).to_pylist() == expected.split()
    assert (tokens.rows == 1).all()


def test_names_tell_words_from_their_parts(fitted):
    encoder = fitted(["is bad"] * 2)[0]
    parts = ["ba…", "bad…", "is…", "…ad", "…bad…", "…bad", "…is"]
    names = ["bad", "is", "is bad"] + [f"{part} (part of a word)" for part in parts]
    assert encoder.feature_names == [f"x: {name}" for name in names]
    assert encoder.columns[0].detail() == "tf-idf over 2 words, 1 pair, 7 word parts"


def test_an_unseen_word_keeps_its_known_parts_and_breaks_a_pair(fitted, later):
    encoder = fitted(TEXTS)[0]
    x = encoder.encode(later(encoder, "x,y\nnot goood good,0\nzzz,0\n,0\n"))
    found = {encoder.feature_names[j] for j in x[0].nonzero()[0]}
    assert "x: not good" in set(encoder.feature_names) - found
    assert not x[1:].any()
    assert encoder.encode(later(encoder, "x,y\ngoood,0\n")).any()


def test_pieces_change_nothing(fitted, monkeypatch):
    whole = fitted(TEXTS)[1]
    monkeypatch.setattr(text, "PIECE_CHARACTERS", 20)
    np.testing.assert_allclose(fitted(TEXTS)[1], whole)


def test_much_text_is_learned_from_a_sample_without_runs(fitted, monkeypatch):
    monkeypatch.setattr(text, "MAX_CHARACTERS", 600)
    encoder, x = fitted(["first half here"] * 100 + ["second half there"] * 100)
    (column,) = encoder.columns
    assert {"first half", "second half"} <= column.idf.keys()
    assert not column.runs
    np.testing.assert_allclose(np.linalg.norm(x, axis=1), np.full(200, 2))
