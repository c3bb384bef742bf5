"""Exported text columns, judged by what `Text.encode` and `predict` give."""

import unicodedata
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from onnx import TensorProto, helper

import thetalab
from thetalab.data.columns.text import WORD, Text
from thetalab.data.readers import as_table
from thetalab.data.table import fold
from thetalab.errors import UserError
from thetalab.export import check, to_onnx
from thetalab.export.characters import END, characters, code_points, composed
from thetalab.export.graph import IR_VERSION, ML_OPSET, OPSET, Graph
from thetalab.export.text import tf_idf

FIXTURES = Path(__file__).parents[1] / "fixtures"
KNOWN = [
    "Café naïve Straße, don’t… “good” 😀 İt's 100% fine_x",
    "不好用，很好 Привет! 한국어 हिन्दी ΟΔΟΣ Việt",
    "not good, not bad! a\u200bb n/a null \x00 aaaa \ufeff e",
]
LATER = [
    *KNOWN,
    *(unicodedata.normalize("NFD", text.upper()) for text in KNOWN),
    *["", " ", "N/A", "\u200b null\n", "\ufeff\u200b good \u200b bad\x00 \u200b", "\u0301good"],
    *["goo\u0300d e\u0300 vie\u0302\u0323t", "ＧＯＯＤ ﬁne STRAẞE", "not\xa0\t\u2028good\n"],
    *["龍好😎goodλ λ§good not § good", "not", "good", "a" * 9000 + " good", "!" * 16, "e" * 15],
    "not good, " * 900 + "很好" * 900,
]


def session_of(build, kind, rank):
    graph = Graph("~")
    text = graph.new_name()
    whole = graph.subgraph({text: (TensorProto.STRING, 1)}, {build(graph, text): (kind, rank)})
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", ML_OPSET)]
    model = helper.make_model(whole, opset_imports=opsets, ir_version=IR_VERSION)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda texts: session.run(None, {text: np.array(texts, dtype=object)})[0]


@pytest.mark.parametrize(
    "form", ["plain", *(pytest.param(f, marks=pytest.mark.slow) for f in ("shared", "words_only"))]
)
def test_features_are_those_of_the_column(form):
    column = Text.fit(as_table({"t": KNOWN * 2}), "t", np.arange(6))
    if form == "shared":
        column.width = 9
    if form == "words_only":
        words = sorted(set(WORD.findall(fold(" ".join(KNOWN)))))
        idf = {word: 1.0 + place for place, word in enumerate(words)}
        column = Text("t", idf, {}, 1.0, words_only=True, merges_missing=False)
    features = session_of(lambda graph, text: tf_idf(graph, column, text), TensorProto.DOUBLE, 2)
    random, letters = np.random.default_rng(0), [*"".join(LATER[:15])]
    jumbles = ["".join(random.choice(letters, 12)) for _ in range(200)]
    for texts in (LATER, jumbles, [""], ["good"]):
        expected = column.encode(as_table({"t": texts})).toarray()
        np.testing.assert_allclose(features(texts), expected, atol=1e-12)


@pytest.mark.slow
def test_every_character_is_read_and_normalised_as_python_does():
    normal = session_of(lambda g, text: composed(g, code_points(g, text)), TensorProto.INT64, 1)
    every = [c for c in characters() if unicodedata.category(c) not in ("Cs", "Cn", "Co")]
    parts = [own for c in every if (own := unicodedata.normalize("NFD", c)) != c]
    random, marks = np.random.default_rng(0), sorted({c for own in parts for c in own[1:]})
    accents = [c for c in marks if c < "\u0370"]
    texts = ["".join(every[at : at + 50]) for at in range(0, len(every), 50)] + parts
    for pool in (marks, accents):
        texts += [own + "".join(random.choice(pool, 3)) for own in parts[:2000]]
    texts.append("\U0010ffff")
    expected = [p for t in texts for p in (*map(ord, unicodedata.normalize("NFC", t)), END)]
    np.testing.assert_array_equal(normal(texts), expected)


def assert_agrees(run, model, frame):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    found = session.run(None, {i.name: frame[i.name].to_numpy() for i in session.get_inputs()})
    expected = run.outputs(frame)
    for output, values in zip(session.get_outputs(), found, strict=True):
        if values.dtype.kind == "f":
            np.testing.assert_allclose(values, expected[output.name], rtol=1e-5, atol=1e-6)
        else:
            assert values.tolist() == expected[output.name].tolist()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("options", ["model=logistic", "model=mlp optimizer.max_iter=3"])
def test_text_beside_other_columns(cli, options):
    random, words = np.random.default_rng(0), " ".join(KNOWN).replace("\x00", "").split()
    frame = pd.DataFrame(
        {
            "stars": random.random(120),
            "review": [" ".join(random.choice(words, 8)) for _ in range(120)],
            "shop": random.choice(["north", "south"], 120),
        }
    )
    frame.assign(liked=frame.review.str.contains("good").astype(int)).to_csv("r.csv", index=False)
    cli(f"train data.path=r.csv data.target=liked out=run {options}")
    model = to_onnx(run := thetalab.load("run"))
    check(run, model)
    assert_agrees(run, model, frame[: len(LATER)].assign(review=LATER))
    column = next(c for c in run.pipeline.encoder.columns if isinstance(c, Text))
    column.idf["café"] *= 2
    with pytest.raises(UserError, match="where predict gives"):
        check(run, model)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("version", [1, 2])
def test_runs_of_earlier_formats(version):
    run = thetalab.load(FIXTURES / f"format-{version}" / "logistic")
    row = pd.read_csv(FIXTURES / "format-1" / "train.csv", keep_default_na=False).iloc[0]
    adverts = [row.advert, *(text + row.advert.upper() for text in LATER), *LATER]
    known = {"area": 80.0, "rooms": 3.0, "price": 9.0, "town": "", "garden": "no", "listed": ""}
    assert_agrees(run, to_onnx(run), pd.DataFrame(known | {"advert": adverts}))
