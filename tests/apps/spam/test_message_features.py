"""From text to the word-presence vector and to tf-idf."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from thetalab.apps.spam import tokens
from thetalab.apps.spam.column import ROW_LENGTH, Message
from thetalab.apps.spam.source import of_list
from thetalab.data import DataOptions


def words(text, bare=True):
    stem = tokens.stemmer("english")
    return [word for chunk in tokens.chunks(text) for word in tokens.words(chunk, bare, True, stem)]


def test_the_courses_normalisation():
    text = "Anyone HOSTING? It costs $1,250.50: see http://a.example/x?y=1 or ask me@b.example"
    assert " ".join(words(text)) == "anyon host it cost dollar number see httpaddr or ask emailaddr"


def test_n_grams_keep_hosts_and_the_shape_of_numbers():
    text = "Win £250 at www.prize.example/now, ＣＡＬＬ 0906-17 fr\u200bee"
    assert " ".join(words(text, False)) == "win $000 at httpaddr prize.exampl call 0000-00 free"


def test_text_without_spaces_is_cut_into_pairs():
    assert words("免费发票") == ["免费", "费发", "发票"]


@pytest.mark.parametrize("terms", ["words", "ngrams"])
def test_features_are_scikit_learns_with_a_vocabulary_from_training_rows_only(texts, terms):
    every = [text for _, text in texts] + ["zebra prize", "zebra lunch"]
    table, options = of_list(every), DataOptions(messages=terms, stem=None)
    column = Message.fit_table(table, np.arange(60), options)
    x = column.encode(table)

    if terms == "words":
        peer, length = CountVectorizer(binary=True, min_df=2), 1
    else:
        peer = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4), binary=True, min_df=2)
        length = ROW_LENGTH
    peer.fit(every[:60])
    assert sparse.issparse(x) and sorted(column.rows_with) == list(peer.get_feature_names_out())
    np.testing.assert_allclose(x.toarray(), length * peer.transform(every).toarray())
