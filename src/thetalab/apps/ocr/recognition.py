"""Stage 3: classify what lies between candidate cuts, and keep the best reading of each place."""

from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.special import log_softmax
from torch import Tensor
from torch.nn import functional as F

from thetalab.apps.ocr import lines
from thetalab.apps.ocr.decoding import Lattice, Reading, WordList, candidate_edges
from thetalab.apps.ocr.language import ALPHABET, LETTERS_AND_DIGITS, MARKS, Spelling
from thetalab.apps.ocr.lines import Line
from thetalab.apps.ocr.networks import Classifier, ContextClassifier
from thetalab.apps.ocr.segmentation import Span

_BATCH, _SPANS_AT_ONCE = 128, 64
#: Where the context classifier is less sure than this, the window's opinion has this share.
_SURE, _SECOND_SHARE = 0.97, 0.35
# Neighbours settle these, so doubt between them does not lower the confidence.
_ALIKE = np.array(
    [
        [a.lower() == b.lower() or {a, b} <= {*"Oo0"} or {a, b} <= {*"Il1"} for b in ALPHABET]
        for a in ALPHABET
    ]
)


@dataclass(frozen=True)
class Word:
    """A word, with its box in the pixels of the upright image."""

    x: int
    y: int
    width: int
    height: int
    text: str
    confidence: float = 1.0


@dataclass(frozen=True)
class Candidate:
    text: str
    confidence: float
    #: Decides between overlapping candidates. It is high for many characters that are each likely.
    merit: float
    line: Line = field(repr=False)

    def word(self, size: tuple[int, int]) -> Word:
        line, descends = self.line, any(character in "gjpqy" for character in self.text)
        down = line.normals * line.caps[:, None]
        outline = np.vstack(
            [line.points - 0.58 * down, line.points + (0.8 if descends else 0.58) * down]
        )
        start = outline.min(0).round().clip(0, np.array(size) - 1).astype(int)
        end = outline.max(0).round().clip(start + 1, size).astype(int)
        x, y, width, height = map(int, (*start, *(end - start)))
        return Word(x, y, width, height, self.text, round(self.confidence, 3))


def class_scores(classifier: Classifier, x: Tensor) -> np.ndarray:
    """Log-probabilities, from the windows and their negatives together."""
    scores = []
    for some in x.split(_BATCH):
        # A few sizes only, because each new one has its convolutions planned afresh.
        padded = torch.cat([some, some.new_zeros(-len(some) % 16, *some.shape[1:])])
        negative = torch.cat([1 - padded[:, :1], padded[:, 1:]], 1)
        logits = (classifier(padded) + classifier(negative)) / 2
        scores.append(logits[: len(some)].log_softmax(1).cpu())
    return torch.cat(scores).numpy()


def classify_cropped(classifier: Classifier, images: Tensor) -> list[str]:
    """The letter or digit that fills each grey image, (n, h, w)."""
    box = images.new_tensor([0, 0, images.shape[2], images.shape[1]])
    scores = class_scores(classifier, lines.in_boxes(images, box.expand(len(images), 4)))
    chances = np.exp(scores[:, : len(LETTERS_AND_DIGITS)])
    other_case = [ALPHABET.index(character.swapcase()) for character in LETTERS_AND_DIGITS]
    either = np.where(np.arange(chances.shape[1]) < 10, 0, chances[:, other_case])
    return [ALPHABET[best] for best in (chances + 0.999 * either).argmax(1)]


@dataclass(frozen=True)
class Recogniser:
    """The third stage. It can do without the second classifier, and without a spelling."""

    classifier: Classifier
    context: ContextClassifier | None = None
    spelling: Spelling | None = None

    def __call__(self, spans: list[Span], listed: WordList | None = None) -> list[Candidate]:
        found = []
        for first in range(0, len(spans), _SPANS_AT_ONCE):
            some = spans[first : first + _SPANS_AT_ONCE]
            for span, lattice in zip(some, self.lattices(some), strict=True):
                free = lattice.best(self.spelling)
                known = listed.nearest(lattice, free) if listed else None
                found.append(_candidate(span, lattice, known or free, known is not None))
        return [candidate for candidate in found if candidate is not None]

    def lattices(self, spans: list[Span]) -> list[Lattice]:
        edges = [candidate_edges(span.cuts, span.chances) for span in spans]
        cuts = [
            (span.strip.new_tensor(span.cuts[starts]), span.strip.new_tensor(span.cuts[ends]))
            for span, (starts, ends, _) in zip(spans, edges, strict=True)
        ]
        views = [lines.between_cuts(one.strip, *own) for one, own in zip(spans, cuts, strict=True)]
        if self.context is None:
            scores = class_scores(self.classifier, torch.cat(views))
        else:
            scores = _scores_in_context(self.context, spans, cuts)
            unsure = np.flatnonzero(scores.max(1) < np.log(_SURE))
            if len(unsure):
                second = class_scores(self.classifier, torch.cat(views)[unsure])
                mixed = (1 - _SECOND_SHARE) * scores[unsure] + _SECOND_SHARE * second
                scores[unsure] = log_softmax(mixed, 1)
        each = np.split(scores, np.cumsum([len(view) for view in views])[:-1])
        return [Lattice(a, b, prior, own) for (a, b, prior), own in zip(edges, each, strict=True)]


def _scores_in_context(
    context: ContextClassifier, spans: list[Span], cuts: list[tuple[Tensor, Tensor]]
) -> np.ndarray:
    """Log-probabilities, from each strip and its negative together. A line's words share those."""
    features, scores = dict[Tensor, Tensor](), []
    for span, (left, right) in zip(spans, cuts, strict=True):
        if (strip := span.strip) not in features:
            both = F.pad(torch.stack([strip, 1 - strip]), (0, -strip.shape[1] % 32), "replicate")
            features[strip] = context.features(both)
        logits = context.classify(features[strip], left.expand(2, -1), right.expand(2, -1))
        scores.append(logits.mean(0).log_softmax(1).cpu())
    return torch.cat(scores).numpy()


def _candidate(span: Span, lattice: Lattice, reading: Reading, listed: bool) -> Candidate | None:
    if not (text := reading.text.strip(MARKS)):
        return None
    first = reading.text.index(text)
    edges = reading.edges[first : first + len(text)]
    alike = _ALIKE[[ALPHABET.index(character) for character in text]]
    chances = (np.exp(lattice.classes[edges, : len(ALPHABET)]) * alike).sum(1)
    logs = np.log(chances + 1e-9) / (2 if listed else 1)
    # Clutter often passes for one or two characters, above all for strokes and rings.
    evidence = sum(0.3 if character in "Iil1Oo0" + MARKS else 1 for character in text)
    is_text = (span.score * span.line.score) ** (2.5 / evidence) * (1 - 0.3**evidence)
    confidence = float(np.exp(logs.sum() / len(text) ** 0.5) * is_text)
    left, right = span.cuts[[lattice.starts[edges[0]], lattice.ends[edges[-1]]]]
    line = span.line[int(left) : int(right) + 1]
    return Candidate(text, confidence, confidence * len(text) ** 0.7, line)


def without_overlaps(candidates: list[Candidate]) -> list[Candidate]:
    """Non-maximum suppression: several scales find the same word."""
    ranked = sorted(candidates, key=lambda candidate: -candidate.merit)
    lines = [candidate.line for candidate in ranked]
    starts = np.array([line.points.min(0) - line.caps.max() / 2 for line in lines])
    ends = np.array([line.points.max(0) + line.caps.max() / 2 for line in lines])
    kept = np.zeros(len(ranked), bool)
    for index, line in enumerate(lines):
        near = kept & (starts < ends[index]).all(1) & (ends > starts[index]).all(1)
        kept[index] = not any(_overlap(line, lines[other]) for other in np.flatnonzero(near))
    return [candidate for candidate, keep in zip(ranked, kept, strict=True) if keep]


def _overlap(one: Line, other: Line) -> bool:
    distances = np.linalg.norm(one.points[::3, None] - other.points[::3], axis=2)
    close = distances < 0.5 * max(one.caps.mean(), other.caps.mean())
    return bool(max(close.any(0).mean(), close.any(1).mean()) > 0.45)
