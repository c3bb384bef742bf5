"""What a kind of problem means: how its data is loaded, and its model trained, used and scored."""

from thetalab.tasks.job import Job
from thetalab.tasks.pipeline import Pipeline
from thetalab.tasks.task import Task, Trained, load, task_named

__all__ = ["Job", "Pipeline", "Task", "Trained", "load", "task_named"]
