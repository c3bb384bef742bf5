"""thetalab descent"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from thetalab import tasks
from thetalab.cli.settings import Settings, options_from, repeatable_config
from thetalab.cli.studies import FORMAT, spinner, study_job
from thetalab.cli.terminal import say, show, show_notes
from thetalab.diagnostics.descent import descents, landscapes
from thetalab.errors import UserError
from thetalab.report.descent import results_table, sections
from thetalab.report.findings import Tone
from thetalab.report.page import Page, job_title
from thetalab.runs.folder import claim, write_json


@dataclass
class DescentOptions:
    optimizers: Sequence[str] = ("full_batch", "sgd", "mini_batch")
    rates: Sequence[float] | str | None = None
    passes: int = 30

    def __post_init__(self) -> None:
        if not isinstance(self.optimizers, list | tuple):
            self.optimizers = [str(self.optimizers)]
        if isinstance(self.rates, int | float):
            self.rates = [self.rates]


def main(settings: Settings) -> None:
    job, options = study_job(settings, "descent"), options_from(settings, "descent", DescentOptions)
    if job.data.stream:
        raise UserError("Optimizers are compared on rows in memory. Leave data.stream out.")
    whole = replace(job.optimizer, max_iter=options.passes, early_stopping=False)
    job = replace(job, optimizer=whole)
    with spinner("Descending"):
        name, dataset = tasks.load(job)
        problem = (tasks.task_named(name), job, dataset, options.optimizers)
        found = descents(*problem, options.rates)
        listed = None if isinstance(options.rates, str) else options.rates
        planes = landscapes(*problem, listed) if found[0].n_parameters == 2 else []
    config = repeatable_config(settings)
    best, any_fell = found[0], found[0].status != "diverged"
    outcome = f"J ends lowest with {best.label}." if any_fell else "All diverged. Try lower rates."
    tone: Tone = "good" if any_fell else "doubtful"
    page = Page("Gradient descent", job_title(job), outcome, tone, dataset.notes, config)
    numbers = {"format": FORMAT, "descents": list(map(asdict, found)), "notes": dataset.notes}
    with claim(settings["out"], "descent", config) as folder:
        page.write(folder / "descent.html", sections(found, planes))
        write_json(folder / "descent.json", numbers)
    show(results_table(found))
    show_notes(dataset.notes)
    say(outcome, "bold")
    say(f"Report: {folder / 'descent.html'}")
