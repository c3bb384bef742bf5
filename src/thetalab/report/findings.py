"""What a reader must know first: the verdict, and whatever makes it mislead."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from thetalab.data.dataset import ROLES
from thetalab.errors import counted, listing, quoted
from thetalab.report.tables import cell_text
from thetalab.tasks.measures import Comparison
from thetalab.tasks.other_splits import OtherSplit
from thetalab.tasks.threshold import is_cost

Tone = Literal["good", "doubtful", "bad"]
_TONES: dict[str, Tone] = {"better": "good", "level": "doubtful", "worse": "bad"}
_BASELINES = {
    "constant": "a constant prediction",
    "last_value": "the last value",
    "seasonal": "last season's value",
    "mean": "the mean rating",
    "flag all": "flagging every row",
}


class Finding(NamedTuple):
    text: str
    tone: Tone


def findings(
    own: Comparison | None, others: Sequence[OtherSplit], giveaways: Sequence[str]
) -> Iterator[Finding]:
    if giveaways:
        yield Finding(
            f"The target is given away by {listing(giveaways, 5)}, so these scores hold only if "
            "that is known before the target is. Otherwise, add it to data.drop.",
            "doubtful",
        )
    if own is None:
        return
    rows, differing = counted(own.rows, f"{ROLES[own.part]} row"), [o for o in others if o.differs]
    known = " and ".join(_known(other) for other in differing)
    question = f" That is the answer for more rows of {known}." if differing else ""
    tone = "doubtful" if giveaways and own.verdict == "better" else _TONES[own.verdict]
    yield Finding(f"On {rows}, {_against_baseline(own)}.{question}", tone)
    for other in differing:
        name, is_time = quoted(other.column), other.option == "time"
        yield Finding(
            f"On {'later' if is_time else 'new'} values of {name}, "
            f"{_against_baseline(other.comparison)}. That is the answer for "
            f"{'the future' if is_time else f'a {name} that training never saw'}. If that is your "
            f"question, give data.{other.option}={other.column}.",
            "doubtful"
            if other.comparison.verdict == "better"
            else _TONES[other.comparison.verdict],
        )


def overall(found: Sequence[Finding]) -> Tone:
    tones = {finding.tone for finding in found}
    return "bad" if "bad" in tones else "doubtful" if "doubtful" in tones else "good"


def _known(other: OtherSplit) -> str:
    if other.option == "time":
        return f"the period that {quoted(other.column)} covers"
    return f"a known {quoted(other.column)}"


def _against_baseline(found: Comparison) -> str:
    is_error = found.metric == "rmse" or is_cost(found.metric)
    own, plain = (
        cell_text(float(f"{error if is_error else 1 - error:.3g}"))
        for error in (found.error, found.baseline_error)
    )
    metric, baseline = found.metric, _BASELINES.get(found.baseline, found.baseline)
    if is_cost(metric):
        metric = "the mean cost"
        if found.baseline == "constant":
            baseline = "the cheaper of flagging everyone and no one"
    verdict = found.verdict + " with it, within the noise of these rows" * (
        found.verdict == "level"
    )
    return f"{metric} is {own}, against {plain} for {baseline}: the model is {verdict}"
