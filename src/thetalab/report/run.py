"""A run's report.html, with what a reader needs first at the top."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from thetalab.report import explanation, over_time
from thetalab.report.findings import Finding, overall
from thetalab.report.page import Page, Section, Subject, job_title, own_sections
from thetalab.report.plots import cost_plots
from thetalab.report.tables import coefficients_table, columns_table, metrics_table
from thetalab.tasks import task_named
from thetalab.tasks.supervised import Supervised
from thetalab.training.result import FitResult


def write_report(
    path: Path, task: str, scored: Subject, saved: Subject, summary: Mapping[str, Any], config: str
) -> None:
    """The model that was `scored` and the one that was `saved` differ only after a refit."""

    def sections() -> Iterator[Section]:
        yield Section("Metrics", table=metrics_table(summary))
        if scored.explanation:
            yield from explanation.sections(scored, scored.explanation)
        if isinstance(task_named(task), Supervised):
            yield from over_time.sections(scored)
        # The task, the model and the kind of row may each have sections of their own.
        encoder = scored.dataset.encoder
        kind = "pictures" if encoder.image_shape else encoder.whole_row
        for name in dict.fromkeys([task, scored.job.model, kind]):
            if name and name in own_sections:
                yield from own_sections[name](scored)
        if _took_steps(result := scored.trained.result):
            yield Section("Cost", figures=cost_plots(result))
        if table := coefficients_table(saved.pipeline, 60, 12, saved.dataset):
            text = (
                "In the columns' original units. A term's effect is how far it moves the output "
                "from its mean, on average over the training rows. coefficients.csv holds them all."
            )
            yield Section("Coefficients", text, table=table)
        yield Section("Columns", table=columns_table(saved.dataset.encoder, 200))

    place, found = summary.get("gpu") or summary["device"], list(scored.findings)
    is_finished = summary["status"] != "stopped" and not saved.trained.result.fell_short
    ending = Finding(summary["message"], "good" if is_finished else "doubtful")
    Page(
        job_title(scored.job),
        f"{summary['optimizer']} on {place} · J = {summary['objective']:.6g} · "
        f"{summary['fit_seconds']:.2f} s",
        [finding.text for finding in (*found, ending)],
        overall([*found, ending]),
        summary["notes"],
        config,
        summary["versions"],
    ).write(path, sections())


def _took_steps(result: FitResult) -> bool:
    """Whether J has a curve. A solver that lands in one step may use another to refine digits."""
    costs = np.array(result.costs)
    return len(result.trace) > 1 or (len(costs) > 2 and np.ptp(costs[1:]) > 1e-9 * np.ptp(costs))
