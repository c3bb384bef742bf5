"""The threshold of least cost, where the two kinds of mistake cost differently.

The least cost on a few validation rows is mostly their luck. So a sigmoid is fitted from the score
to the class, and the threshold is where flagging a row and passing it are expected to cost the
same. The rows overrule the sigmoid only where they show clearly that it is wrong.
"""

import numpy as np
from scipy.special import expit, logit

#: The standard deviations of the prior on the sigmoid's slope and offset, around 1 and 0.
#: Probabilities are mostly about right as they are, and a margin has no scale of its own.
_PRIOR_OF_PROBABILITIES, _PRIOR_OF_MARGINS = (0.3, 0.3), (2.0, 4.0)
#: The standard errors by which the rows' own best threshold must win.
_CLEARLY = 2.0


def cheapest_threshold(
    score: np.ndarray,
    is_it: np.ndarray,
    weight: np.ndarray,
    miss: float,
    is_probability: bool,
) -> float:
    """The score above which to flag a row, if a miss costs `miss` false alarms."""
    score = score.astype(np.float64)
    # In any unit, weights count for as many rows as equal ones of the same variance would.
    weight = weight * weight.sum() / (weight @ weight)
    if is_probability:
        odds = logit(score.clip(1e-12, 1 - 1e-12))
        smooth = expit(_break_even(odds, is_it, weight, miss, _PRIOR_OF_PROBABILITIES))
    else:
        mean = np.average(score, weights=weight)
        spread = np.average((score - mean) ** 2, weights=weight) ** 0.5 or 1
        standard = (score - mean) / spread
        smooth = mean + spread * _break_even(standard, is_it, weight, miss, _PRIOR_OF_MARGINS)

    saving = weight * np.where(is_it, miss, -1)  # what flagging each row saves
    best = _cheapest_on_rows(score, saving)
    best = np.clip(best, 0, 1) if is_probability else best
    gains = saving * ((score > best).astype(int) - (score > smooth))
    # The variance as observed, or as expected of rows that break even: a few rows prove nothing.
    noise = max(gains @ gains, miss * (weight[gains != 0] ** 2).sum()) ** 0.5
    return float(best if gains.sum() > _CLEARLY * noise else smooth)


def _break_even(
    z: np.ndarray, is_it: np.ndarray, weight: np.ndarray, miss: float, prior: tuple[float, float]
) -> float:
    """The z at which the fitted odds are 1 to `miss`."""
    from scipy.optimize import minimize  # slow to import, and `predict` seldom needs it

    design, usual = np.column_stack([z, np.ones_like(z)]), np.array([1.0, 0.0])

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        odds, pull = design @ line, (line - usual) / np.square(prior)
        value = weight @ (np.logaddexp(0, odds) - is_it * odds) + pull @ (line - usual) / 2
        return value, (weight * (expit(odds) - is_it)) @ design + pull

    slope, offset = minimize(loss, usual, jac=True).x
    # A score that says nothing puts the threshold beyond all rows, on the cheaper side.
    return (-np.log(miss) - offset) / max(slope, 1e-3)


def _cheapest_on_rows(score: np.ndarray, saving: np.ndarray) -> float:
    levels, level = np.unique(score, return_inverse=True)
    cuts = np.concatenate([levels[:1] - 1, levels[:-1] / 2 + levels[1:] / 2, levels[-1:] + 1])
    forgone = np.append(0, np.bincount(level, saving).cumsum())
    return cuts[forgone.argmin()]
