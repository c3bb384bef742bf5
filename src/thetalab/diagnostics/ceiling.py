"""Ceiling analysis: what a pipeline would gain if each of its stages were perfect."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from thetalab.errors import UserError


@dataclass(frozen=True)
class Stage:
    name: str
    #: From the example and the last stage's output (for the first, None) to this stage's output.
    run: Callable[[Any, Any], Any]
    #: From the example to the output that a perfect stage would give.
    truth: Callable[[Any], Any]


class Ceiling(NamedTuple):
    #: The last stage that is perfect, like all before it. None is the pipeline as it stands.
    stage: str | None
    score: float
    #: The change from the row above.
    gain: float | None


def ceiling_analysis(
    stages: Sequence[Stage],
    examples: Iterable[Any],
    score: Callable[[list[Any], list[Any]], float],
) -> list[Ceiling]:
    """The score as the pipeline stands, then with each further stage replaced by its truth.

    `score(outputs, truths)` takes the last stage's output and truth for every example. The
    examples are read once, and only those two are kept of each.
    """
    if not stages:
        raise UserError("Ceiling analysis needs at least one stage.")
    outputs: list[list[Any]] = [[] for _ in range(len(stages) + 1)]
    for example in examples:
        for perfect, results in enumerate(outputs):
            value = stages[perfect - 1].truth(example) if perfect else None
            for stage in stages[perfect:]:
                value = stage.run(example, value)
            results.append(value)
    if not outputs[-1]:
        raise UserError("Ceiling analysis needs at least one example.")
    scores = [float(score(results, outputs[-1])) for results in outputs]
    steps = zip(stages, scores, scores[1:], strict=False)
    rows = [Ceiling(stage.name, after, after - before) for stage, before, after in steps]
    return [Ceiling(None, scores[0], None), *rows]
