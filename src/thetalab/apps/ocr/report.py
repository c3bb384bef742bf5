"""What an OCR run's report adds: the ceiling analysis, each stage's cost, and some readings."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from thetalab.apps.ocr.reading import annotated
from thetalab.diagnostics.ceiling import Ceiling
from thetalab.report.ceiling import ceiling_section
from thetalab.report.page import Section, Subject, register
from thetalab.report.plots import canvas, log_if_wide


@register("ocr")
def sections(subject: Subject) -> Iterator[Section]:
    rows = [Ceiling(**row) for row in subject.trained.findings["ceilings"]]
    yield ceiling_section(rows, "word F-score on the test scenes")

    axes = canvas(xlabel="pass", ylabel="mean loss on new batches")
    for stage, losses in subject.trained.result.details["stage_losses"].items():
        axes.plot(losses, label=stage)
    log_if_wide(axes, axes.dataLim.intervaly)
    axes.legend()
    yield Section("Cost of each stage", figures=[axes.figure])

    scenes: Any = subject.dataset
    model: Any = subject.pipeline.model
    figures = []
    for scene in islice(scenes.of("test"), 4):
        axes = canvas(4.8, 3.6)
        axes.imshow(annotated(scene.image, model.read(scene.image)), interpolation="none")
        axes.set_axis_off()
        figures.append(axes.figure)
    yield Section("Readings", "The first test scenes, in fonts that training never saw.", figures)
