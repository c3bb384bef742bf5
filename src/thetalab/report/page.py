"""report.html: one file with no script, which loads nothing."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader
from matplotlib.figure import Figure

from thetalab.data import Dataset, Part
from thetalab.registry import Registry
from thetalab.report.plots import cost_plots, data_url, house_style
from thetalab.report.tables import Grid, coefficients_table, columns_table, metrics_table
from thetalab.tasks import Job, Pipeline, Trained

PART_NAMES = {"train": "training", "val": "validation", "test": "test"}


@dataclass
class Section:
    title: str
    text: str = ""
    figures: Sequence[Figure] = ()
    table: Grid | None = None


@dataclass
class Subject:
    """What a report is about."""

    job: Job
    dataset: Dataset
    trained: Trained

    @property
    def pipeline(self) -> Pipeline:
        return self.trained.pipeline

    def held_out(self) -> tuple[str, Part]:
        """The part to look for mistakes in, with its name in words: validation where it exists."""
        name = next(name for name in ("val", "test", "train") if name in self.dataset.parts)
        return PART_NAMES[name], self.dataset.parts[name]


_sections = Registry[Callable[[Subject], Iterable[Section]]]("report", "thetalab.report")
register = _sections.register


def write_report(path: Path, task: str, subject: Subject, summary: Any, config: str) -> None:
    with house_style():
        sections = [
            Section("Metrics", table=metrics_table(summary)),
            Section("Cost", figures=cost_plots(subject.trained.result)),
            *_sections[task](subject),
        ]
        if table := coefficients_table(subject.pipeline, most=60, most_outputs=12):
            text = "In the columns' original units. coefficients.csv holds them all."
            sections.append(Section("Coefficients", text, table=table))
        sections.append(Section("Columns", table=columns_table(subject.dataset.encoder, 200)))
        data = subject.job.data
        title = f"{subject.pipeline.name} on {Path(data.path).name if data.path else data.name}"
        templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
        page = templates.get_template("page.html.jinja").render(
            title=title, summary=summary, sections=sections, config=config, data_url=data_url
        )
    path.write_text(page, encoding="utf-8")
