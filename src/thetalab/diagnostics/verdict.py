"""High bias, high variance, both or neither: the rule, and its evidence in words.

Bias is training error above what is reachable. Variance is validation error above training error.
Either must be large beside the errors themselves, worth having beside a constant prediction's, and
beyond what the choice of rows explains. Noise raises all three errors alike, and so is no fault.

Where the validation rows are later ones, the gap may instead be drift. It is, as far as unseen
rows of the training period do better than they.
"""

import math
from dataclasses import dataclass

from thetalab.diagnostics.trials import Trial
from thetalab.tasks.measures import Measure

TITLES = {
    "high_bias": "High bias",
    "high_variance": "High variance",
    "both": "High bias and high variance",
    "drift": "Drift",
    "good_fit": "Good fit",
    "not_converged": "Not converged",
}
_BIAS_SHARE, _VARIANCE_SHARE, _EXCESS_SHARE = 0.06, 0.22, 0.12


@dataclass
class Evidence:
    train_error: float
    val_error: float
    val_uncertainty: float
    constant_error: float
    reachable_error: float
    #: "you", or the overrides of the probe that reached it.
    reachable_from: str
    reachable_uncertainty: float
    #: The standard error of val_error − reachable_error.
    excess_uncertainty: float
    #: With data.time, the error on unseen rows from the training rows' own period.
    same_period_error: float | None = None
    same_period_uncertainty: float = 0.0

    @property
    def is_given(self) -> bool:
        return self.reachable_from == "you"


def slack(measure: Measure, constant_error: float) -> float:
    """A difference in error that is too small to act on."""
    return (
        min(0.04 * constant_error, 0.02) if measure.metric == "accuracy" else 0.025 * constant_error
    )


def judge(found: Evidence, measure: Measure) -> tuple[str, list[str]]:
    """The verdict, and the sentences that lead to it."""
    train, val, reachable = found.train_error, found.val_error, found.reachable_error
    least, bias, gap, excess = (
        slack(measure, found.constant_error),
        train - reachable,
        val - train,
        val - reachable,
    )
    beyond_chance = (
        bias > 2 * found.reachable_uncertainty or excess > 2.5 * found.excess_uncertainty
    )
    high_bias = bias > max(least, _BIAS_SHARE * train) and beyond_chance
    sure = 2.0 if high_bias else 1.5  # the gap of a model that underfits is more often chance
    high_variance = gap > max(least, _VARIANCE_SHARE * val, sure * found.val_uncertainty)
    # A probe has no more rows than the model, so only the user can vouch that none would help.
    reached = found.is_given and excess <= max(least, _BIAS_SHARE * val)
    if reached:
        high_bias = high_variance = False
    elif not high_bias and excess > max(least, _EXCESS_SHARE * val, 3 * found.excess_uncertainty):
        # The whole is too much even if neither part is, and the larger part takes the blame.
        high_bias, high_variance = bias > gap and not high_variance, high_variance or gap >= bias
    drift, same = 0.0, found.same_period_error
    if high_variance and same is not None:
        chance = 2 * math.hypot(found.val_uncertainty, found.same_period_uncertainty)
        # Few rows prove neither cause, and the larger part then takes the blame.
        if val - same > max(least, min(chance, same - train)):
            drift, gap = val - same, same - train
            high_variance = gap > max(least, _VARIANCE_SHARE * same, found.same_period_uncertainty)

    source = (
        "which you gave as reachable" if found.is_given else f"reached by {found.reachable_from}"
    )
    sentences = [
        f"The {measure.label} is {train:.3g} on training rows and {val:.3g} ± "
        f"{found.val_uncertainty:.2g} on validation rows. A constant prediction has "
        f"{found.constant_error:.3g}.",
        f"Training error is {'well' if high_bias else 'not clearly'} above {reachable:.3g}, "
        f"{source}{': the model is too simple' if high_bias else ''}.",
    ]
    if reached:
        sentences.append("Validation error is as low as you said it could be, or nearly.")
    elif high_variance:
        sentences.append("Validation error is far above training error: the model overfits.")
    elif not drift:
        sentences.append("Validation error is not far above training error.")
    if drift:
        sentences.append(
            f"Unseen rows of the training period have {same:.3g}, so the later rows differ from "
            "the earlier ones: that is drift. Train on recent rows and often, or add a column "
            "that explains the change."
        )
    if not high_bias and min(val, reachable) > 0.9 * found.constant_error:
        sentences.append(
            "Nothing that was tried does much better than a constant, so these columns may say "
            "little about the target. Look for other features."
        )
    if drift > high_variance * gap:
        return "drift", sentences
    if high_bias:
        return "both" if high_variance else "high_bias", sentences
    return "high_variance" if high_variance else "good_fit", sentences


def judge_lists(found: Evidence, measure: Measure, best_fits_closer: bool) -> tuple[str, list[str]]:
    """A list finds the items that it learned from far more easily, so the gap is no evidence.

    The fault is instead whatever the best probe mends, by fitting the training rows more closely
    or less.
    """
    train, val, reachable = found.train_error, found.val_error, found.reachable_error
    sentences = [
        f"The {measure.label} is {train:.3g} on training rows and {val:.3g} ± "
        f"{found.val_uncertainty:.2g} on validation rows. The most popular items have "
        f"{found.constant_error:.3g}. A gap between the two parts is usual for lists."
    ]
    source = "which you gave" if found.is_given else f"reached by {found.reachable_from}"
    if val - reachable <= max(_BIAS_SHARE * (1 - val), 2 * found.excess_uncertainty):
        verdict, finding = "good_fit", f"is not clearly above {reachable:.3g}, {source}"
    elif train > reachable if found.is_given else best_fits_closer:
        verdict, finding = "high_bias", f"is above {reachable:.3g}, {source}: it is too simple"
    else:
        verdict, finding = "high_variance", f"is above {reachable:.3g}, {source}: it overfits"
    sentences.append(f"The model's validation error {finding}.")
    if min(val, reachable) > found.constant_error - found.val_uncertainty:
        sentences.append(
            "Nothing that was tried does clearly better than the most popular items, so these "
            "rows may say little about each user's taste."
        )
    return verdict, sentences


def stopped_short(own: Trial, further: Trial, least: float) -> bool:
    """Whether training further, with nothing else changed, gives a clearly different model."""
    lower = own.train_error - further.train_error > max(least, _BIAS_SHARE * own.train_error)
    gain, uncertainty = further.gain_over(own)
    if lower and gain > max(least, uncertainty):
        return True
    return own.fell_short and (lower or further.objective < 0.95 * own.objective)
