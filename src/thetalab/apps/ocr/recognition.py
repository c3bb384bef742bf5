"""Stage 3: classify what lies between candidate cuts, and keep the best reading of each place."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy.special import log_softmax
from torch import Tensor
from torch.nn import functional as F

from thetalab.apps.ocr.decoding import HOPELESS, Lattice, Reading, WordList, candidate_edges
from thetalab.apps.ocr.language import ALPHABET, LETTERS_AND_DIGITS, MARKS, Spelling
from thetalab.apps.ocr.lines import Line, between_cuts, in_boxes
from thetalab.apps.ocr.networks import Classifier, ContextClassifier, packed_strips
from thetalab.apps.ocr.segmentation import Span

_BATCH, _SPANS_AT_ONCE = 128, 64
#: Where the context classifier is less sure than this, the window's opinion has this share.
_SURE, _SECOND_SHARE = 0.97, 0.35
#: At a glance, this confidence is a plain word's, and this share of the least wanted is clutter's.
_PLAIN, _CLUTTER = 0.9, 0.4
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
    scores = class_scores(classifier, in_boxes(images, box.expand(len(images), 4)))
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

    def __call__(
        self, spans: list[Span], listed: WordList | None = None, least: float = 0
    ) -> list[Candidate]:
        """The readings with a confidence of `least` or more.

        A glance settles most spans, as plain words or as clutter. Only the rest are also seen as
        negatives, and by the second classifier.
        """
        spans = [span for span in spans if _is_text(span, len(span.cuts) - 1) >= least]
        found = []
        for first in range(0, len(spans), _SPANS_AT_ONCE):
            some, doubtful = spans[first : first + _SPANS_AT_ONCE], []
            for span, lattice in zip(some, self._glance(some), strict=True):
                candidate = self._read(span, lattice, listed)
                confidence = candidate.confidence if candidate else 0
                if self.context is not None and _CLUTTER * least <= confidence < _PLAIN:
                    doubtful.append((span, lattice))
                else:
                    found.append(candidate)
            found += [self._read(*one, listed) for one in self._second_look(doubtful)]
        return [one for one in found if one is not None and one.confidence >= least]

    def _glance(self, spans: list[Span]) -> list[Lattice]:
        edges = [candidate_edges(span.cuts, span.chances) for span in spans]
        cuts = [_cuts(span, *own[:2]) for span, own in zip(spans, edges, strict=True)]
        if self.context is None:
            scores = _scores_in_windows(self.classifier, spans, cuts)
        else:
            scores = _scores_in_context(self.context, spans, cuts, negative=False)
        return [Lattice(a, b, prior, own) for (a, b, prior), own in zip(edges, scores, strict=True)]

    def _second_look(self, doubtful: list[tuple[Span, Lattice]]) -> list[tuple[Span, Lattice]]:
        if not doubtful or self.context is None:
            return []
        spans = [span for span, _ in doubtful]
        cuts = [_cuts(span, lattice.starts, lattice.ends) for span, lattice in doubtful]
        negatives = _scores_in_context(self.context, spans, cuts, negative=True)
        lattices = [
            replace(lattice, classes=log_softmax((lattice.classes + negative) / 2, 1))
            for (_, lattice), negative in zip(doubtful, negatives, strict=True)
        ]
        unsure = [
            np.flatnonzero((one.classes.max(1) < np.log(_SURE)) & (one.behind() < HOPELESS))
            for one in lattices
        ]
        if any(map(len, unsure)):
            cuts = [own[:, edges] for own, edges in zip(cuts, unsure, strict=True)]
            seconds = _scores_in_windows(self.classifier, spans, cuts)
            for lattice, edges, second in zip(lattices, unsure, seconds, strict=True):
                mixed = (1 - _SECOND_SHARE) * lattice.classes[edges] + _SECOND_SHARE * second
                lattice.classes[edges] = log_softmax(mixed, 1)
        return [*zip(spans, lattices, strict=True)]

    def _read(self, span: Span, lattice: Lattice, listed: WordList | None) -> Candidate | None:
        free = lattice.best(self.spelling)
        known = listed.nearest(lattice, free) if listed else None
        return _candidate(span, lattice, known or free, known is not None)


def _cuts(span: Span, starts: np.ndarray, ends: np.ndarray) -> Tensor:
    """The left and right cuts of these edges, (2, e)."""
    return span.strip.new_tensor(span.cuts[np.stack([starts, ends])])


def _scores_in_windows(
    classifier: Classifier, spans: list[Span], cuts: list[Tensor]
) -> list[np.ndarray]:
    views = [between_cuts(span.strip, *own) for span, own in zip(spans, cuts, strict=True)]
    scores = class_scores(classifier, torch.cat(views))
    return np.split(scores, np.cumsum([len(view) for view in views])[:-1])


def _scores_in_context(
    context: ContextClassifier, spans: list[Span], cuts: list[Tensor], negative: bool
) -> list[np.ndarray]:
    """Log-probabilities of each span's edges. A line's words share the features of its strip."""
    strips = [*dict.fromkeys(span.strip for span in spans)]
    padded = [F.pad(strip, (0, -strip.shape[1] % 32), "replicate") for strip in strips]
    each = []
    for row, inside, places in packed_strips(padded):
        whole = context.features(inside - row if negative else row, inside)
        each += [whole[:, place.start // 2 : place.stop // 2] for place in places]
    features = dict(zip(strips, each, strict=True))
    return [
        context.classify(features[span.strip], *own[:, None])[0].log_softmax(1).cpu().numpy()
        for span, own in zip(spans, cuts, strict=True)
    ]


def _is_text(span: Span, evidence: float) -> float:
    """The most confidence that a word of so many telling characters can have."""
    return (span.score * span.line.score) ** (2.5 / evidence) * (1 - 0.3**evidence)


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
    confidence = float(np.exp(logs.sum() / len(text) ** 0.5) * _is_text(span, evidence))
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
