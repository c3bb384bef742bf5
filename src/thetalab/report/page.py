"""report.html: one file with no script, which loads nothing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from jinja2 import Environment, FileSystemLoader
from matplotlib.figure import Figure, SubFigure
from omegaconf import OmegaConf

from thetalab.data import Dataset, Part
from thetalab.diagnostics.importance import Explanation
from thetalab.files import input_namer, paths_in, write_text
from thetalab.registry import Registry
from thetalab.report.findings import Finding, Tone
from thetalab.report.plots import data_url, house_style
from thetalab.report.tables import Grid
from thetalab.tasks import Job, Pipeline, Trained

PART_NAMES = {"train": "training", "val": "validation", "test": "test"}


@dataclass
class Section:
    title: str
    text: str = ""
    figures: Sequence[Figure | SubFigure] = ()
    table: Grid | None = None


@dataclass
class Page:
    """What stands above and below a page's sections."""

    title: str
    subtitle: str
    #: What a reader needs first, as one paragraph or as several.
    outcome: str | Sequence[str]
    tone: Tone = "good"
    notes: Sequence[str] = ()
    config: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)

    def write(self, path: Path, sections: Iterable[Section]) -> None:
        """Sections that are made as they are asked for are drawn in the house style."""
        config, hide_folders = _shareable(self.config)
        templates = Environment(
            loader=FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            finalize=lambda value: hide_folders(value) if type(value) is str else value,
        )
        template = templates.get_template("page.html.jinja")
        with house_style():
            text = template.render(
                page=replace(self, config=config), sections=list(sections), data_url=data_url
            )
        write_text(path, text)


@dataclass
class Subject:
    """What a report is about."""

    job: Job
    dataset: Dataset
    trained: Trained
    findings: Sequence[Finding] = ()
    explanation: Explanation | None = None

    @property
    def pipeline(self) -> Pipeline:
        return self.trained.pipeline

    def held_out(self) -> tuple[str, Part]:
        """The part to look for mistakes in, with its name in words: validation where it exists."""
        name = next(name for name in ("val", "test", "train") if name in self.dataset.parts)
        return PART_NAMES[name], self.dataset.scored_parts[name]

    def judge(self, held_out: Part) -> Pipeline:
        """The pipeline to predict these rows of `held_out` with."""
        return self.pipeline.out_of_fold(held_out)


own_sections = Registry[Callable[[Subject], Iterable[Section]]](
    "report", "thetalab.report", "reports"
)
register = own_sections.register


def job_title(job: Job) -> str:
    return f"{job.model} on {Path(job.data.path).name if job.data.path else job.data.name}"


def _shareable(config: str) -> tuple[str, Callable[[str], str]]:
    """The config with names for its paths, and what takes their folders out of any other text."""

    def named(value: object) -> object:
        if isinstance(value, dict):
            return {key: named(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(named, value))
        if isinstance(value, str) and (path := Path(value)).is_absolute() and path.name:
            return path.name
        return value

    options = cast(dict[str, Any], OmegaConf.to_container(OmegaConf.create(config)))
    return config and OmegaConf.to_yaml(named(options)), input_namer(paths_in(options))
