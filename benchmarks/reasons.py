"""Reasons, against shap's permutation explainer.

Both explain the same rows with the same saved model and background rows. The error is the distance
from exact enumeration on the first rows, as a share of the effects' own length. shap is timed at
the most permutations, of 1, 2, 4 and so on, that leave it less exact than thetalab, or else at 1.
"""

import contextlib
import io
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

import thetalab
from benchmarks.harness import Row, Skip, contest, reference_data, workload
from thetalab.tasks.reasons import Reasons

#: A table of numbers, its target, and a model.
CASES = [
    ("concrete", "strength", "linear"),
    ("concrete", "strength", "mlp"),
    ("telescope", "Class", "logistic"),
    ("telescope", "Class", "mlp"),
]
ROWS, CHECKED, TRAINED = 50, 10, 2000
#: shap skips values that are nearly equal, so its error need never reach that of a closed form.
NEGLIGIBLE = 1e-3


def compared(name: str, target: str, model: str) -> Row:
    import shap

    table = pd.read_csv(reference_data() / "suite" / f"{name}.csv.gz")
    table = table.sample(frac=1, random_state=0)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        out = Path(folder, "run")
        run = thetalab.train(table[ROWS:TRAINED], target=target, model=model, out=str(out))
    reasons, encoder = Reasons(run.task, run.pipeline), run.pipeline.encoder
    x = encoder.encode(thetalab.data.as_table(table[:ROWS], like=encoder))
    (output,), d = {*reasons.explained(x)}, x.shape[1]
    exact = reasons.effects(x[:CHECKED], budget=2**30)[1]

    def theirs(rows: np.ndarray, permutations: int) -> np.ndarray:
        explainer = shap.PermutationExplainer(
            lambda mixed: reasons.game.outputs(mixed)[:, output], reasons.game.background, seed=0
        )
        return explainer(rows, max_evals=permutations * (2 * d + 1), silent=True).values

    def error(effects: np.ndarray) -> float:
        return float(np.linalg.norm(effects[:CHECKED] - exact) / np.linalg.norm(exact))

    ours, count = max(error(reasons.effects(x[:CHECKED])[1]), NEGLIGIBLE), 1
    while error(theirs(x[:CHECKED], 2 * count)) >= ours:
        count *= 2
    return contest(
        f"`reasons=all`, {model} on {name}, {ROWS} rows of {d} columns",
        lambda: reasons.effects(x)[1],
        {f"shap, permutations: {count}": lambda: theirs(x, count)},
        lambda effects: f"error {error(effects):.2%}",
    )


@workload
def reasons() -> Iterator[Row]:
    if not find_spec("shap"):
        raise Skip("install shap")
    for case in CASES:
        yield compared(*case)
