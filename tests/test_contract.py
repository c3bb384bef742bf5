"""What every model promises under every optimizer that it accepts, also once saved and opened.

Both lists come from conf/, so a new YAML file is covered without a change here.
"""

import math
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from PIL import Image

import thetalab
from thetalab import tasks
from thetalab.data import DataOptions
from thetalab.errors import UserError
from thetalab.models import model_class
from thetalab.optim import OptimizerOptions
from thetalab.runs.folder import RESULT, write_json
from thetalab.runs.storage import save_pipeline
from thetalab.runs.summary import summarise
from thetalab.tasks import members

CONF = Path(__file__).parents[1] / "conf"


def configs(group):
    return {p.stem: yaml.safe_load(p.read_text()) for p in sorted(CONF.glob(f"{group}/*.yaml"))}


OPTIMIZERS = configs("optimizer")
#: Those that work from J alone, and so must take any model.
GENERAL = {"adam", "full_batch", "mini_batch", "rmsprop", "sgd"}
POISSON = {"distribution": "poisson"}
#: Options that keep a case small, and forms of a model that take other solvers.
FORMS = {
    "linear": [{}, POISSON, POISSON | {"l1": 1}],
    "logistic": [{}, {"l1": 1}],
    "cnn": [{"channels": [4, 4], "dropout": 0}],
    "mlp": [
        {"hidden_layer_sizes": 8} | size | form
        for size in ({}, {"members": 2})
        for form in ({}, POISSON)
    ],
    "svm": [{}, {"kernel": "gaussian"}],
    "trees": [{"n_trees": 12, "depth": 2}],
    "auto": [{"candidates": "mlp"}],
    "collaborative": [{"n_factors": 2, "l2": 1}],
    "kmeans": [{"n_clusters": 3, "n_init": 1, "elbow": 0}],
    "palette": [{"n_clusters": 3, "n_init": 1}],
    "pca": [{"n_components": 2}],
    "anomaly": [{}, {"n_components": 2}, {"n_components": "auto"}],
}
#: By model or task: its file, and how that is read.
SOURCES = {
    "regression": ("table.csv", {"target": "size", "drop": ["kind"]}),
    "classification": ("table.csv", {"target": "kind", "drop": ["size"]}),
    "ratings": ("ratings.csv", {}),
    "palette": ("picture.png", {}),
}
SOURCES["cnn"] = "pictures.npz", {}
SOURCES["svm"] = SOURCES["classification"]
UNLABELLED = "table.csv", {"features": ["a", "b", "c"]}

CASES = [
    pytest.param(name, task, options, id="-".join([name, task, *map(str, options.values())]))
    for name in configs("model")
    if name != "ocr"  # it takes no rows and no choice of optimizer: see tests/ocr
    for task in model_class(name).tasks
    for options in FORMS.get(name, [{}])
    if task == "regression" or "distribution" not in options
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rng, m = tmp_path_factory.mktemp("contract"), np.random.default_rng(0), 64
    x = rng.normal(size=(m, 3)) @ [[3, 1, 1], [0, 2, 1], [0, 0, 1]] + 100
    size = x @ [1, -1, 2] + rng.normal(size=m)
    table = pd.DataFrame(x, columns=[*"abc"]).assign(town=rng.choice(["x", "y"], m), size=size)
    table["kind"] = pd.qcut(size + 2 * rng.normal(size=m), 3, labels=["low", "mid", "top"])
    table.to_csv(folder / "table.csv", index=False)
    user, item = np.divmod(rng.permutation(80)[:m], 8)
    ratings = pd.DataFrame({"user": user, "item": item, "rating": 1 + user % 3 + 2 * (item % 2)})
    ratings.to_csv(folder / "ratings.csv", index=False)
    Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(folder / "picture.png")
    pictures = rng.random((m, 6, 6)) / 2 + np.eye(6)[np.arange(m) % 3, None] / 2
    np.savez(folder / "pictures.npz", X=pictures, y=np.arange(m) % 3)
    return folder


def source(name, task):
    return SOURCES.get(name) or SOURCES.get(task, UNLABELLED)


@cache
def loaded(name, path, task):
    data = DataOptions(path=str(path), split=[1, 0, 0], **source(name, task)[1])
    found, dataset = tasks.load(tasks.Job(name, data=data))
    assert found == task
    return data, dataset


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(("name", "task_name", "options"), CASES)
def test_train_save_and_open(name, task_name, options, optimizer, device, files, tmp_path):
    if name == "auto" and optimizer not in {"auto", "full_batch", "mini_batch", "sgd"}:
        pytest.skip("it hands the optimizer to model=mlp, which meets them all here")
    path = files / source(name, task_name)[0]
    (data, dataset), task = loaded(name, path, task_name), tasks.task_named(task_name)
    solver = OptimizerOptions(**OPTIMIZERS[optimizer], max_iter=4)
    job = tasks.Job(name, options, solver, data, device=device)
    try:
        trained = task.train(job, replace(dataset, notes=[]))
    except UserError as refusal:
        assert f"optimizer={optimizer} cannot train this model" in str(refusal)
        assert optimizer not in {"auto", *GENERAL}
        return

    # It made progress, and the J that it reports is that of the weights that it leaves.
    result, pipeline, part = trained.result, trained.pipeline, dataset.parts["train"]
    assert result.device == device
    assert math.isfinite(result.objective) and result.objective < result.costs[0]
    model = pipeline.model
    rows = pipeline.rows(part)
    if members.divides(job, pipeline, dataset):
        rows = members.divided(job, pipeline, dataset, rows)
    rows = rows.to(next(model.parameters()).device)
    with torch.no_grad():
        cost = rows.weighted(model.loss(rows.x, rows.y)).sum() + model.penalty()
    assert result.objective == pytest.approx(float(cost) / rows.total_weight(), rel=1e-5)

    if device == "gpu":
        on_cpu = task.train(replace(job, device="cpu"), replace(dataset, notes=[])).result
        assert result.objective == pytest.approx(on_cpu.objective, rel=1e-3)

    # Opened from its folder, it gives the same bits and the same metrics from the raw file.
    summary = summarise(task, trained, dataset)
    save_pipeline(tmp_path, task_name, pipeline)
    write_json(tmp_path / RESULT, summary)
    run = thetalab.load(tmp_path, device)
    table = task.read(data, run.pipeline.encoder)
    np.testing.assert_equal(
        run.outputs(table), task.outputs(pipeline, dataset.encoder.encode(table))
    )
    assert run.evaluate(table) == pytest.approx(summary["metrics"]["train"])


def objective_under(trainer, optimizer, name, task_name, options, device, files):
    data, dataset = loaded(name, files / source(name, task_name)[0], task_name)
    solver = OptimizerOptions(optimizer, lr=0.01 if optimizer == "adam" else None, max_iter=2)
    job = tasks.Job(name, options, solver, data, device=device, trainer=trainer)
    return tasks.task_named(task_name).train(job, replace(dataset, notes=[])).result.objective


@pytest.mark.cuda
@pytest.mark.parametrize(("name", "task_name", "options"), CASES)
def test_mixed_precision_changes_the_rounding_only(name, task_name, options, device, files):
    plain, mixed = (
        objective_under({"precision": precision}, "adam", name, task_name, options, device, files)
        for precision in ("32", "bf16-mixed")
    )
    assert mixed == pytest.approx(plain, rel=0.02)


@pytest.mark.gpu
@pytest.mark.parametrize("optimizer", ["auto", "adam"])
@pytest.mark.parametrize(("name", "task_name", "options"), CASES)
@pytest.mark.usefixtures("deterministic")
def test_deterministic_mode_repeats_on_a_gpu(name, task_name, options, optimizer, files):
    case = {"deterministic": True}, optimizer, name, task_name, options, "gpu", files
    assert objective_under(*case) == objective_under(*case)


def test_every_optimizer_is_some_models_choice_or_general():
    chosen = {name for model in configs("model") for name in model_class(model).optimizers}
    chosen |= set(model_class("mlp", {"members": 2}).optimizers)
    assert set(OPTIMIZERS) == {"auto", "cg", *GENERAL, *chosen}
