"""Ceiling analysis: what a pipeline would gain if each of its stages were perfect."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from thetalab.errors import UserError


@dataclass(frozen=True)
class Stage:
    """One step of a pipeline, for `ceiling_analysis`.

    Args:
        name: What the results call it.
        run: From the example and the last stage's output (for the first, None) to its own output.
        truth: From the example to the output that a perfect stage would give.

    Examples:
        >>> Stage("trim", run=lambda text, _: text.lstrip(), truth=str.strip).run(" a ", None)
        'a '
    """

    name: str
    run: Callable[[Any, Any], Any]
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

    Args:
        stages: The steps, in order.
        examples: They are read once, and only the last stage's output and truth are kept of each.
        score: From the list of those outputs and the list of those truths to a number.

    Returns:
        One row more than there are stages, each with its `stage`, `score` and `gain`.

    Examples:
        >>> from sklearn.metrics import accuracy_score
        >>> trim = Stage("trim", lambda text, _: text.lstrip(), str.strip)
        >>> count = Stage("count", lambda _, word: len(word), lambda text: len(text.strip()))
        >>> rows = ceiling_analysis([trim, count], [" a", "b "], accuracy_score)
        >>> [(row.stage, row.score) for row in rows]
        [(None, 0.5), ('trim', 1.0), ('count', 1.0)]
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
