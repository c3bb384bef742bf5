"""thetalab gradcheck"""

import torch

from thetalab import tasks
from thetalab.cli.settings import Settings, job_from
from thetalab.cli.terminal import show_notes
from thetalab.data import Dataset
from thetalab.errors import UserError
from thetalab.files import write_text
from thetalab.gradcheck import check_model
from thetalab.models import Model
from thetalab.optim import Rows
from thetalab.randomness import generator
from thetalab.runs.folder import check_free, new_folder
from thetalab.training.devices import resolve_device, seeded

ROWS, MOST_ROWS = 64, 4096


def main(settings: Settings) -> None:
    job = job_from(settings)
    if settings["out"] is not None:
        check_free(settings["out"])
    task_name, dataset = tasks.load(job)
    show_notes(dataset.notes)
    check_job(job, tasks.task_named(task_name), dataset, settings["out"])


def check_job(job: tasks.Job, task: tasks.Task, dataset: Dataset, out: str | None = None) -> None:
    """Check the job's model on a sample of its training rows, and raise if the check fails."""
    pipeline, train = task.start(job, dataset)
    device = resolve_device(job.device)
    with seeded(job.seed, device), torch.no_grad():
        order = torch.randperm(len(train), generator=generator())
        if train.weight is not None:  # a row of weight 0 would check nothing
            order = order[train.weight[order] > 0]
        try:
            model, rows = _prepared(pipeline.model, train[order[:ROWS]].expanded().to(device))
        except UserError:  # too few for its clusters or components
            model, rows = _prepared(pipeline.model, train[order[:MOST_ROWS]].expanded().to(device))
        # At θ = 0 the penalty has no gradient to check. A small θ saturates nothing.
        values = rows.x if isinstance(rows.x, torch.Tensor) else rows.x.values
        size = 1 / max(1.0, float(values.double().norm()) / len(rows) ** 0.5)
        for parameter in model.parameters():
            if not parameter.any():
                parameter.copy_(size * torch.randn(parameter.shape, generator=generator()))
    report = check_model(model, rows.x, rows.y, rows.weight, seed=job.seed)
    print(report, end="\n\n")
    if out is not None:
        folder = new_folder(out, "gradcheck")
        write_text(folder / "gradcheck.txt", f"{report}\n")
        report.save_plot(folder / "gradcheck.png")
        print(f"The report and its plot are in {folder}")
    if not report.passed:
        raise UserError("The gradient check failed. The table above shows where.")


def _prepared(model: Model, rows: Rows) -> tuple[Model, Rows]:
    model.place(rows.x).prepare(rows.x, rows.y, rows.weight)
    return model, rows[:ROWS]
