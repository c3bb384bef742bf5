from types import SimpleNamespace

import pytest

from thetalab import tasks
from thetalab.data import DataOptions
from thetalab.models import model_options
from thetalab.report.page import Subject, own_sections


@pytest.fixture(scope="session")
def fitted(tmp_path_factory):
    """Trains a model on a data frame or a path, and gives its report's own sections by title."""

    def fit(rows, model, options=None, kind=None, job=None, **data):
        if hasattr(rows, "to_csv"):
            rows.to_csv(path := tmp_path_factory.mktemp("rows") / "rows.csv", index=False)
            rows = path
        options, data = model_options(model, options or {}), DataOptions(path=str(rows), **data)
        job = tasks.Job(model, options, data=data, device="cpu", **job or {})
        task, dataset = tasks.load(job)
        subject = Subject(job, dataset, tasks.task_named(task).train(job, dataset))
        sections = {section.title: section for section in own_sections[kind or task](subject)}
        return SimpleNamespace(subject=subject, task=task, sections=sections, **dataset.parts)

    return fit
