"""A variant of a job, written as the overrides that make it."""

from dataclasses import dataclass, fields, replace
from typing import Any

from thetalab.errors import UserError, unknown, written
from thetalab.models import model_options
from thetalab.optim import OptimizerOptions
from thetalab.tasks import Job

#: Values by their keys on the command line, such as {"model.l2": 3}.
Changes = dict[str, Any]
#: By the same keys, the values to choose among.
Grid = dict[str, list[Any]]


@dataclass(frozen=True)
class Strongest:
    """Stands for the columns that say most about the target, which each fit finds for itself."""

    count: int
    #: Whether squares and products count as evidence for a column.
    curved: bool = False


def changed(job: Job, changes: Changes) -> Job:
    """The job with these changes. Those to the columns are the business of a `Study`."""
    if "model" in changes:
        job = replace(job, model=changes["model"], options=model_options(changes["model"], {}))
    if "optimizer" in changes:
        job = replace(
            job, optimizer=OptimizerOptions(changes["optimizer"], augment=job.optimizer.augment)
        )
    for key, value in changes.items():
        group, _, name = key.partition(".")
        if key == "threshold":
            job = replace(job, threshold=value)
        elif key == "augment":
            from thetalab.training.augment import ready_made  # torchvision loads slowly

            job = replace(job, optimizer=replace(job.optimizer, augment=ready_made(value)))
        elif key == "data.target_transform":
            job = replace(job, data=replace(job.data, target_transform=value))
        elif group == "model" and name:
            name, _, inner = name.partition(".")
            if inner:  # one of a group of options
                if not isinstance(others := job.options.get(name, False), dict | None):
                    raise UserError(f"{key} cannot be varied, as model.{name} holds no options.")
                value = (others or {}) | {inner: value}
            job = replace(job, options=model_options(job.model, job.options | {name: value}))
        elif group in ("features", "optimizer") and name:
            options = getattr(job, group)
            if name not in (known := [field.name for field in fields(options)]):
                raise unknown("option", key, (f"{group}.{other}" for other in known))
            job = replace(job, **{group: replace(options, **{name: value})})
        elif key not in ("model", "optimizer", "data.features", "data.types"):
            raise UserError(f"{key} cannot be varied here. Use thetalab train --multirun.")
    return job


def default_optimizer(job: Job) -> Changes:
    """What takes the job back to optimizer=auto with nothing set. Empty if it is there."""
    options = job.optimizer
    settable = ("lr", "batch_size", "max_iter", "tol", "decay", "early_stopping", "patience")
    unset = {f"optimizer.{name}": None for name in settable if getattr(options, name) is not None}
    return (
        {} if options.name == "auto" and not options.algorithm else {"optimizer": "auto"}
    ) | unset


def overrides(changes: Changes) -> list[str]:
    return [f"{key}={written(value)}" for key, value in changes.items()]
