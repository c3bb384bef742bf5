"""Scoring the words that were read, and asking which stage holds the score back."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from thetalab.apps.ocr.lines import cut_out
from thetalab.apps.ocr.model import PhotoOCR
from thetalab.apps.ocr.recognition import Word
from thetalab.apps.ocr.segmentation import Span
from thetalab.apps.ocr.synthesis.scenes import Scene
from thetalab.diagnostics.ceiling import Ceiling, Stage, ceiling_analysis


def word_scores(found: list[list[Word]], truths: list[list[Word]]) -> dict[str, float]:
    """A word is right if its text is, apart from case, and its box has an IoU above a half."""
    right = 0
    for words, truth in zip(found, truths, strict=True):
        left = list(truth)
        for word in words:
            if match := next(filter(partial(_matches, word), left), None):
                left.remove(match)
                right += 1
    read, present = sum(map(len, found)), sum(map(len, truths))
    return {
        "word_f1": 2 * right / max(read + present, 1),
        "word_precision": right / max(read, 1),
        "word_recall": right / max(present, 1),
    }


def _matches(a: Word, b: Word) -> bool:
    across = min(a.x + a.width, b.x + b.width) - max(a.x, b.x)
    down = min(a.y + a.height, b.y + b.height) - max(a.y, b.y)
    shared = max(across, 0) * max(down, 0)
    return a.text.lower() == b.text.lower() and 3 * shared > a.width * a.height + b.width * b.height


def ceilings(model: PhotoOCR, scenes: Iterable[Scene]) -> tuple[list[Ceiling], dict[str, float]]:
    """The ceiling analysis of the word F-score, and all scores of the model as it stands."""
    stages = [
        Stage(
            "text detection",
            lambda scene, _: model.find_lines(scene.image),
            lambda scene: [true.line for true in scene.lines],
        ),
        Stage(
            "character segmentation",
            lambda scene, lines: model.find_cuts(scene.image, lines),
            lambda scene: _true_spans(scene, model),
        ),
        Stage(
            "character classification",
            lambda scene, spans: model.find_words(scene.image, spans),
            lambda scene: scene.words,
        ),
    ]
    scores = []

    def f_score(found: list[list[Word]], truths: list[list[Word]]) -> float:
        scores.append(word_scores(found, truths))
        return scores[-1]["word_f1"]

    return ceiling_analysis(stages, scenes, f_score), scores[0]


def _true_spans(scene: Scene, model: PhotoOCR) -> list[Span]:
    spans = []
    for true in scene.lines:
        line = true.line.extended(1, 1).by_column()
        strip = cut_out(scene.image, line).to(model.classifier.device)
        for _, points in true.words:
            cuts = np.interp(points[:, 0], line.points[:, 0], np.arange(len(line.points)) + 0.5)
            spans.append(Span(line, strip, cuts, np.ones(len(cuts))))
    return spans
