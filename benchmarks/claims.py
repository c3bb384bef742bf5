"""What a run claims, held against rows that it never had.

Each case is trained with default settings. A claim that does not hold is marked, and fails the run.
"""

import contextlib
import io
import math
import tempfile
import warnings
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, balanced_accuracy_score, root_mean_squared_error

import thetalab
from benchmarks.claim_cases import Case, generated_cases, real_cases
from benchmarks.harness import Checks, reference_data, workload
from thetalab.runs import Run

#: What was found, and whether the claim holds.
Outcome = tuple[str, bool]
LEVEL, FIFTH_RANGE, FEWEST_IN_FIFTH = 0.9, (0.82, 0.97), 200
COLUMNS = "Score", "Verdict", "Coverage", "By fifths", "Calibration", "Top five", "Forecast"


def check(case: Case, model: str) -> Checks:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        run = trained(case, model, Path(folder, "0"), seed=0)
        outputs = run.outputs(case.new, None if case.has_classes else LEVEL)
        y = case.new[case.target].to_numpy()
        found: dict[str, Outcome] = {}
        if case.season:
            found["Forecast"], found["Coverage"] = forecast(case, y, outputs)
        else:
            found["Score"], found["Verdict"] = score_and_verdict(case, run, y, outputs)
        if case.has_classes:
            found["Calibration"] = calibration(run, y, outputs)
        elif not case.differs_in and not case.season:
            found["Coverage"], found["By fifths"] = coverage(case, run, y, outputs)
        if case.leader:
            others = (trained(case, model, Path(folder, str(seed)), seed) for seed in (1, 2))
            found["Top five"] = top_columns(case, [run, *others])
    return Checks(f"{case.name}, `{model}`", {name: found.get(name) for name in COLUMNS})


def trained(case: Case, model: str, folder: Path, seed: int) -> Run:
    with contextlib.redirect_stdout(io.StringIO()):
        options = {"target": case.target, "model": model, "seed": seed, "out": folder}
        return thetalab.train(case.rows, *case.overrides, **options)


def error_of(metric: str, y: np.ndarray, predicted: np.ndarray) -> float:
    if metric == "rmse":
        return root_mean_squared_error(y, predicted)
    score = {"accuracy": accuracy_score, "balanced_accuracy": balanced_accuracy_score}[metric]
    return 1 - score(y.astype(str), predicted.astype(str))


def score_and_verdict(
    case: Case, run: Run, y: np.ndarray, outputs: dict[str, np.ndarray]
) -> tuple[Outcome, Outcome]:
    """The claimed error is within chance of the new rows', and the verdict is not belied."""
    claim, predicted = run.result["comparison"], outputs["prediction"]
    if case.differs_in:
        claim = run.result["other_comparisons"][case.differs_in]
    metric, known = claim["metric"], case.rows[case.target]
    constant = np.full(len(y), known.mode()[0] if case.has_classes else known.mean())

    # The new rows' own noise, by drawing them, or their patients or days, again.
    units = case.new.groupby(case.differs_in).indices.values() if case.differs_in else None
    units, random = list(units or np.arange(len(y))[:, None]), np.random.default_rng(0)
    draws = [
        np.concatenate([units[k] for k in random.integers(len(units), size=len(units))])
        for _ in range(30)
    ]
    errors = np.array(
        [[error_of(metric, y[d], p[d]) for p in (predicted, constant)] for d in draws]
    )
    error, plain = (error_of(metric, y, p) for p in (predicted, constant))
    chance = 3 * math.hypot(claim["uncertainty"], errors[:, 0].std())
    score = f"{claim['error']:,.4g}, new {error:,.4g}", abs(claim["error"] - error) <= chance

    gain, noise, verdict = plain - error, 2 * np.diff(errors).std(), claim["verdict"]
    is_belied = {"better": gain < -noise, "level": False, "worse": gain > noise}[verdict]
    return score, (verdict, verdict in case.verdicts and not is_belied)


def coverage(
    case: Case, run: Run, y: np.ndarray, outputs: dict[str, np.ndarray]
) -> tuple[Outcome, Outcome | None]:
    covered = (outputs["lower"] <= y) & (y <= outputs["upper"])
    chance = 3 * math.sqrt(LEVEL * (1 - LEVEL) * (1 / len(y) + 1 / run.held_out_errors().count))
    is_possible = outputs["lower"].min() >= 0 or case.rows[case.target].min() < 0
    overall = f"{covered.mean():.0%}", abs(covered.mean() - LEVEL) <= chance and is_possible
    if len(y) < 5 * FEWEST_IN_FIFTH:
        return overall, None
    fifths = [covered[rows].mean() for rows in np.array_split(outputs["prediction"].argsort(), 5)]
    holds = FIFTH_RANGE[0] <= min(fifths) and max(fifths) <= FIFTH_RANGE[1]
    return overall, (", ".join(f"{100 * share:.0f}" for share in fifths), holds)


def calibration(run: Run, y: np.ndarray, outputs: dict[str, np.ndarray]) -> Outcome:
    """The mean gap between probability and share, in tenths of the rows, for the worst class."""
    gaps = []
    for label in run.classes_:
        p, is_it = outputs[f"p_{label}"], y.astype(str) == str(label)
        tenths = np.array_split(p.argsort(kind="stable"), 10)
        gap = np.mean([abs(p[rows].mean() - is_it[rows].mean()) for rows in tenths])
        chance = np.mean([np.sqrt(p[rows] @ (1 - p[rows])) / len(rows) for rows in tenths])
        gaps.append((gap, gap <= 0.03 + 1.5 * chance))
    return f"off by {max(gaps)[0]:.3f}", all(holds for _, holds in gaps)


def top_columns(case: Case, runs: list[Run]) -> Outcome:
    tops = [pd.read_csv(run.folder / "importance.csv").column[:5].tolist() for run in runs]
    shared = len(set.intersection(*map(set, tops)))
    leads = all(top[0] == case.leader for top in tops)
    return f"{shared} agree", leads and (shared >= 4 or not case.has_top_five)


def forecast(case: Case, y: np.ndarray, outputs: dict[str, np.ndarray]) -> tuple[Outcome, Outcome]:
    naive = case.rows[case.target].to_numpy()[-len(y) :]
    ratio = np.abs(outputs["prediction"] - y).mean() / np.abs(naive - y).mean()
    covered = np.mean((outputs["lower"] <= y) & (y <= outputs["upper"]))
    return (f"{ratio:.2f} of seasonal MAE", ratio <= 1.25), (f"{covered:.0%}", covered >= 0.75)


@workload
def claims() -> Iterator[Checks]:
    for case in chain(generated_cases(), real_cases(reference_data())):
        plain = "logistic" if case.has_classes else "linear"
        for model in ("mlp",) if case.season else (plain, "mlp"):
            yield check(case, model)
