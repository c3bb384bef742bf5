"""The three stages as one model."""

from collections.abc import Iterator
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from thetalab.apps.ocr.decoding import WordList
from thetalab.apps.ocr.detection import detect, whole_frame
from thetalab.apps.ocr.language import REJECT, SHAPE, Spelling, letter_model, vocabulary
from thetalab.apps.ocr.lines import Line
from thetalab.apps.ocr.networks import (
    STRIP,
    UNUSED,
    WINDOW,
    Classifier,
    ContextClassifier,
    Detector,
    Segmenter,
    Stage,
)
from thetalab.apps.ocr.recognition import Recogniser, Word, without_overlaps
from thetalab.apps.ocr.segmentation import Span, segment
from thetalab.errors import UserError
from thetalab.models.base import Example, Network, non_negative
from thetalab.models.registry import register

MIN_CONFIDENCE = 0.35
_LIMITS = {
    "channels": (1, 128),
    "made_up_fonts": (0, 2000),
    "backgrounds": (1, 20_000),
    "scenes": (1, 10_000),
}


@register("ocr")
class PhotoOCR(Network):
    """Text detection, character segmentation and character classification.

    conf/model/ocr.yaml describes the options. Pictures are upright and RGB.
    """

    tasks = ("ocr",)
    optimizers = ("muon",)
    stops_early = False
    #: The log-probability of each letter after the three before it, unless `prior` is 0.
    letters: Tensor | None

    def __init__(
        self,
        n_features: int = 0,
        n_classes: Any = None,
        *,
        channels: int = 16,
        context: bool = True,
        prior: float = 0.5,
        fonts: str | None = None,
        system_fonts: bool = True,
        made_up_fonts: int = 200,
        held_out: Any = "Computer Modern",
        backgrounds: int = 1000,
        scenes: int = 60,
    ) -> None:
        super().__init__(n_features)
        counts = channels, made_up_fonts, backgrounds, scenes
        for (name, (least, most)), value in zip(_LIMITS.items(), counts, strict=True):
            if not isinstance(value, int) or not least <= value <= most:
                raise UserError(
                    f"{name} must be a whole number from {least} to {most:,}, not {value!r}."
                )
        for name, value in (("context", context), ("system_fonts", system_fonts)):
            if value not in (True, False):
                raise UserError(f"{name} must be true or false, not {value!r}.")
        self.fonts, self.system_fonts = None if fonts is None else str(fonts), system_fonts
        self.held_out = list(map(str, held_out if isinstance(held_out, list) else [held_out]))
        self.made_up_fonts, self.backgrounds, self.scenes = made_up_fonts, backgrounds, scenes
        self.detector, self.segmenter = Detector(channels), Segmenter(channels)
        self.classifier = Classifier(channels)
        self.context = ContextClassifier(channels) if context else None
        self.prior = non_negative("prior", prior)
        self.register_buffer("letters", torch.zeros(SHAPE) if prior else None)

    def prepare(self, x: Any, y: Any, weight: Tensor | None) -> None:
        if self.letters is not None:
            self.letters.copy_(torch.from_numpy(letter_model(*vocabulary())))

    def loss(self, x: Any, y: Tensor) -> Tensor:
        """That of the network whose truth has this form: classes, candidates, columns or maps."""
        stage = (self.classifier, self.context, self.segmenter, self.detector)[y.ndim - 1]
        assert isinstance(stage, Stage)
        return stage.loss(x, y)

    def stages(self) -> list[nn.Module]:
        return [*self.children()]

    def uses_of_a_weight(self) -> float:
        return 100

    def split_fonts(self) -> tuple[list[Any], list[Any]]:
        """The fonts to train on, and those that are held out."""
        from thetalab.apps.ocr.synthesis.fonts import find_fonts, hold_out  # reading needs no fonts

        return hold_out(find_fonts(self.fonts, self.system_fonts), self.held_out)

    def recogniser(self) -> Recogniser:
        letters = self.letters
        spelling = None if letters is None else Spelling(letters.cpu().numpy(), self.prior)
        return Recogniser(self.classifier, self.context, spelling)

    @torch.no_grad()
    def find_lines(self, image: Image.Image) -> list[Line]:
        return detect(self.detector, image)

    @torch.no_grad()
    def find_cuts(self, image: Image.Image, lines: list[Line]) -> list[Span]:
        return segment(self.segmenter, image, lines)

    @torch.no_grad()
    def find_words(
        self,
        image: Image.Image,
        spans: list[Span],
        listed: WordList | None = None,
        min_confidence: float = MIN_CONFIDENCE,
    ) -> list[Word]:
        kept = without_overlaps(self.recogniser()(spans, listed, min_confidence))
        return _in_reading_order([candidate.word(image.size) for candidate in kept])

    def read(
        self,
        image: Image.Image,
        listed: WordList | None = None,
        min_confidence: float = MIN_CONFIDENCE,
    ) -> list[Word]:
        spans = self.find_cuts(image, self.find_lines(image))
        return self.find_words(image, spans, listed, min_confidence)

    @torch.no_grad()
    def read_cropped(self, image: Image.Image, listed: WordList | None = None) -> list[Word]:
        """The best guess at the one word that fills the picture, however unsure."""
        # So small a picture can afford twice the scales, and a second look at every line.
        lines = detect(self.detector, image, step=2**0.5) + whole_frame(image)
        spans = segment(self.segmenter, image, lines, close=0)
        found = self.recogniser()(spans, listed)
        words = [candidate.word(image.size) for candidate in found]
        return sorted(words, key=lambda word: -(word.confidence + 0.05) * word.width**2)[:1]

    @classmethod
    def examples(cls) -> Iterator[Example]:
        generator = torch.Generator().manual_seed(0)

        def shares(*shape: int) -> Tensor:
            return torch.rand(shape, dtype=torch.float64, generator=generator)

        candidates = [[1.2, 7, 7, 15, 9, 40], [0, 3.3, 9, 8, REJECT, 17], [5, 0, 12, 1, 63, UNUSED]]
        batches = {
            "detector": (shares(3, 16, 24), shares(3, 4, 4, 6)),
            "segmenter": (shares(3, STRIP, 16), shares(3, 4, 16)),
            "classifier": (shares(6, 2, STRIP, WINDOW), torch.tensor([0, 9, 17, 40, 63, REJECT])),
            "context": (shares(3, STRIP, 16), torch.tensor(candidates, dtype=torch.float64)),
        }
        for stage, (x, y) in batches.items():
            with torch.random.fork_rng(devices=[]):
                model = cls(channels=1, prior=0).double().requires_grad_(False)
            for parameter in getattr(model, stage).parameters():
                parameter.normal_(std=0.5, generator=generator).requires_grad_()
            yield stage, model, x, y


def _in_reading_order(words: list[Word]) -> list[Word]:
    rows: list[list[Word]] = []
    for word in sorted(words, key=lambda word: word.y + word.height / 2):
        if not rows or word.y > rows[-1][0].y + rows[-1][0].height / 2:
            rows.append([])
        rows[-1].append(word)
    return [word for row in rows for word in sorted(row, key=lambda word: word.x)]
