"""Running an exported model beside `predict`, on rows that are made up from what the run knows."""

import unicodedata

import numpy as np
import onnx
import onnxruntime

from thetalab.data import Table
from thetalab.data.columns.categories import Category
from thetalab.data.columns.dates import Date, Duration
from thetalab.data.columns.matrices import Pixels
from thetalab.data.columns.numbers import Boolean, Quantity
from thetalab.data.columns.tags import Tags
from thetalab.data.columns.text import Text
from thetalab.data.embedding import embedding_of
from thetalab.data.readers import as_table
from thetalab.errors import UserError, quoted
from thetalab.export.columns import UNSEEN, Input, before_network, inputs_of, spellings_of
from thetalab.runs import Run

TOLERANCE, ROWS = 1e-5, 300
#: A pretrained network is slow, and rounds to float32 in each of its many layers.
NETWORK_TOLERANCE, NETWORK_ROWS = 1e-3, 11
#: What stands between the words of a generated text.
BETWEEN = [" "] * 9 + ["", ", ", "!\n", " “", "’", "\xa0", " İß ", "e\u0301", "😀", "龍", "Ｑ", "_"]


def check(run: Run, model: onnx.ModelProto) -> None:
    """Raise unless ONNX Runtime gives what the run gives."""
    encoder, random = run.pipeline.encoder, np.random.default_rng(0)
    inputs, is_deep = inputs_of(before_network(encoder)), embedding_of(encoder) is not None
    tolerance, count = (NETWORK_TOLERANCE, NETWORK_ROWS) if is_deep else (TOLERANCE, ROWS)
    cells = {raw.name: _made_up(raw, random)[:count] for raw in inputs}
    if inputs[0].shape:
        pixels = cells[inputs[0].name].reshape(count, -1)
        table = Table("The pictures", {}, np.arange(1, count + 1), matrix=pixels)
    else:
        table = as_table(cells)
    expected, refusal = run.outputs(table), f"This model={run.pipeline.name} cannot be exported"

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors are raised too
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        found = session.run(
            None, {i.name: c for i, c in zip(model.graph.input, cells.values(), strict=True)}
        )
    except Exception as error:  # the runtime's errors have no base class of their own
        raise UserError(f"{refusal}, as ONNX Runtime cannot run it: {error}") from error
    for output, values in zip(model.graph.output, found, strict=True):
        wanted = expected[output.name]
        if not (agrees := _agree(values, wanted, tolerance)).all():
            row = int(agrees.argmin())
            raise UserError(
                f"{refusal}: on a generated row its {quoted(output.name)} would be {values[row]}, "
                f"where predict gives {wanted[row]}."
            )


def _agree(found: np.ndarray, expected: np.ndarray, tolerance: float) -> np.ndarray:
    """A value near 0 is what is left of larger ones, so it is judged by the column's usual size."""
    if expected.dtype.kind != "f":
        return found == expected
    usual = float(np.quantile(np.abs(np.nan_to_num(expected)), 0.75))
    rounding = 10 * np.finfo(expected.dtype).eps + 1e-12
    return np.isclose(found, expected, tolerance, tolerance * usual + rounding, equal_nan=True)


def _made_up(raw: Input, random: np.random.Generator) -> np.ndarray:
    """Usual cells, with gaps, unseen values and a few far past training's range."""
    column, missing = raw.column, random.random(ROWS) < 0.1
    if isinstance(column, Pixels):
        return random.random((ROWS, *column.shape)) * column.white
    if isinstance(column, Boolean):
        cells = random.choice(["yes", "No", "TRUE", "false", "1", "0"], ROWS)
    elif isinstance(column, Category):
        cells = random.choice(column.values, ROWS).astype(object)
        cells[::3] = random.choice(spellings_of(column), len(cells[::3]))
        cells[random.random(ROWS) < 0.05] = UNSEEN
    elif isinstance(column, Tags):
        lists = [random.choice([*column.tags, "unseen"], 1 + row % 4) for row in range(ROWS)]
        cells = np.array(['["' + '", "'.join(tags) + '"]' for tags in lists], dtype=object)
        if column.separators:
            cells[::2] = [column.separators[0].join(tags) for tags in lists[::2]]
    elif isinstance(column, Text):
        terms = [*column.idf, "unseen"]
        cells = np.array([_sentence(terms, random) for _ in range(ROWS)], dtype=object)
    else:
        low, high = (column.span if isinstance(column, Quantity) else None) or _range_of(column)
        shares = random.random(ROWS) * np.where(random.random(ROWS) < 0.03, 3, 1)
        values = low + (high - low) * shares
        if isinstance(column, Date):
            cells = (values.clip(max=2.9e6) * 86400).astype("datetime64[s]").astype(str)
        elif isinstance(column, Duration):
            cells = np.array(
                [f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}" for s in map(int, abs(values))]
            )
        else:
            return np.where(missing, np.nan, values)
    return np.where(missing, "", cells.astype(object))


def _sentence(terms: list[str], random: np.random.Generator) -> str:
    """Words that the run knows, in several cases and with their accents in either form."""
    words = [terms[place] for place in random.integers(len(terms), size=random.integers(1, 30))]
    text = "".join(word + random.choice(BETWEEN) for word in words)
    text = (text, text.upper(), text.title())[random.integers(3)]
    return unicodedata.normalize("NFD", text) if random.random() < 0.3 else text


def _range_of(column: object) -> list[float]:
    """For a column whose range the run does not hold."""
    middle = column.fill if isinstance(column, Quantity) else 1.0
    return [middle / 2, 2 * middle or 1.0]
