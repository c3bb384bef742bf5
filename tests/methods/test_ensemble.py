"""model.members: who gets an ensemble, what each member learns from, and honest validation."""

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback
from scipy import sparse

import thetalab
from thetalab import tasks
from thetalab.data import DataOptions
from thetalab.data.encoder import take
from thetalab.diagnostics.diagnosis import DiagnoseOptions, diagnose
from thetalab.errors import UserError
from thetalab.features import FeatureOptions
from thetalab.models import MLP, Ensemble
from thetalab.models.ensemble import with_folds
from thetalab.optim import OptimizerOptions, Rows
from thetalab.optim.rows import as_matrix
from thetalab.tasks import members
from thetalab.training.fit import fit


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """`wave` is a curve in two of the columns, and `coin` is pure chance."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(400, 6)), columns=[*"abcdef"])
    frame["wave"] = np.sin(5 * frame.a) + frame.b.abs() + random.normal(size=400) / 10
    frame["coin"] = random.choice(["heads", "tails"], 400, p=[0.4, 0.6])
    frame["day"] = np.arange(400) // 10
    frame.to_csv(path := tmp_path_factory.mktemp("ensemble") / "table.csv", index=False)
    return str(path)


def job_on(table, target, options=None, optimizer=None, model="mlp", **data):
    data = DataOptions(path=table, target=target, features=[*"abcdef"], **data)
    return tasks.Job(model, options or {}, OptimizerOptions(**optimizer or {}), data)


def loaded(job):
    name, dataset = tasks.load(job)
    return tasks.task_named(name), dataset


def started(job):
    task, dataset = loaded(job)
    return *task.start(job, dataset), dataset


@pytest.mark.parametrize(
    ("given", "kind"),
    [
        ({}, Ensemble),
        ({"optimizer": {"max_iter": 3}}, Ensemble),
        ({"options": {"members": 2, "l2": 1}, "optimizer": {"name": "lbfgs"}}, Ensemble),
        ({"options": {"members": 1}}, MLP),
        ({"options": {"hidden_layer_sizes": [256]}}, MLP),
        ({"options": {"activation": "relu"}}, MLP),
        ({"options": {"l2": 0}}, MLP),
        ({"options": {"init": "zeros"}}, MLP),
        ({"optimizer": {"name": "adam"}}, MLP),
        ({"optimizer": {"algorithm": "NAdam"}}, MLP),
        ({"stream": True}, MLP),
    ],
)
def test_who_gets_an_ensemble_on_bins(table, given, kind):
    pipeline, *_ = started(job_on(table, "wave", **given))
    assert type(pipeline.model) is kind
    assert (pipeline.model.n_features > 6) == (kind is Ensemble)


def test_pictures_and_a_data_module_keep_the_plain_network(table):
    pipeline, *_ = started(tasks.Job("mlp", data=DataOptions(name="digits")))
    assert type(pipeline.model) is MLP
    assert (pipeline.options["hidden_layer_sizes"], pipeline.options["l2"]) == ((256,), 0.1)
    assert thetalab.DataModule(table, "wave", features=[*"abc"]).n_features == 3


def test_bins_can_be_turned_off(table):
    data = job_on(table, "wave").data
    pipeline, *_ = started(tasks.Job("mlp", data=data, features=FeatureOptions(bins=0)))
    assert type(pipeline.model) is Ensemble and pipeline.model.n_features == 6


@pytest.mark.parametrize("count", [0, -1, 2.5, "all", 10**6])
def test_a_senseless_number_of_members_is_refused(table, count):
    with pytest.raises(UserError, match="members"):
        started(job_on(table, "wave", {"members": count}))


@pytest.mark.parametrize("n_classes", [None, 3])
def test_a_row_gives_no_gradient_to_the_member_that_leaves_it_out(n_classes):
    model, x = Ensemble(4, n_classes, members=3), torch.randn(6, 4)
    model.loss(x, with_folds(torch.arange(6.0) % 3, torch.ones(6))).sum().backward()
    for parameter in model.parameters():
        assert [bool(own.any()) for own in parameter.grad] == [True, False, True]


def test_the_output_is_the_mean_of_the_members_for_dense_and_sparse_rows():
    _, model, x, _ = next(Ensemble.examples())
    alone = torch.stack([model.member(k)(x) for k in range(3)])
    assert not torch.allclose(alone[0], alone[1])
    assert {len(parameter) for parameter in model.parameters()} == {3}  # it is left whole
    torch.testing.assert_close(model(x), alone.mean(0))
    torch.testing.assert_close(model(as_matrix(sparse.csr_matrix(x.numpy()))), model(x))


def test_folds_share_the_classes_and_validation_rows_get_class_weights(table):
    job = job_on(table, "coin", class_weight="balanced")
    pipeline, train, dataset = started(job)
    rows = members.divided(job, pipeline, dataset, train)
    assert len(rows) == 320
    counts = pd.crosstab(*rows.y.T.numpy())
    assert counts.shape == (2, 5) and (counts.max(axis=1) - counts.min(axis=1)).max() <= 1
    np.testing.assert_allclose(np.bincount(rows.y[:, 0].long(), rows.weight), [160, 160])


def test_validation_figures_are_out_of_fold(cli, table):
    """The members learn chance by heart, which must not show in any validation figure."""
    line = f"data.path={table} data.target=coin data.drop=[wave,day] threshold=f1 out=run"
    long = (
        "optimizer.early_stopping=false optimizer.max_iter=30 +optimizer.arguments.weight_decay=0"
    )
    metrics = cli(f"train model=mlp {line} {long}").result["metrics"]
    assert metrics["train"]["roc_auc"] > 0.95 and metrics["val"]["roc_auc"] < 0.65
    assert pd.read_csv("run/metrics.csv").val_roc_auc.max() < 0.65
    assert thetalab.load("run").evaluate(table)["roc_auc"] > 0.9


def test_a_validation_row_is_answered_by_the_member_that_left_it_out(table):
    job = job_on(table, "wave", optimizer={"max_iter": 2, "early_stopping": False})
    task, dataset = loaded(job)
    val, pipeline = dataset.parts["val"], task.train(job, dataset).pipeline
    some = take(val, np.array([7, 3, 7, 50, 0]))
    x = pipeline.rows(some).x
    own = [
        pipeline.model.member(pipeline.folds[row]).predict(x)[i] for i, row in enumerate(some.rows)
    ]
    np.testing.assert_allclose(pipeline.out_of_fold(some).predict(some.x), torch.stack(own))
    untrained, train = task.start(job, dataset)
    rows = members.divided(job, untrained, dataset, train)
    left_out_by = dict(rows.y.tolist())
    assert [left_out_by[y] for y in val.y] == [pipeline.folds[row] for row in val.rows]


def test_later_rows_are_not_learned_from(table):
    job = job_on(table, "wave", None, {"max_iter": 2, "early_stopping": False}, time="day")
    task, dataset = loaded(job)
    before = task.train(job, dataset).pipeline.predict(dataset.parts["val"].x)
    dataset.parts["val"].y += 100
    np.testing.assert_array_equal(
        task.train(job, dataset).pipeline.predict(dataset.parts["val"].x), before
    )


def test_the_default_beats_the_plain_network_on_a_wavy_target(table):
    def error(options):
        task, dataset = loaded(job := job_on(table, "wave", options, {"max_iter": 40}))
        return task.metrics(task.train(job, dataset).pipeline, dataset.parts["test"])["rmse"]

    assert error({}) < 0.6 * error({"members": 1})


def test_diagnose_offers_bins_and_the_ensemble(table):
    found = diagnose(job_on(table, "wave", {"l2": 0.0}, model="linear"), DiagnoseOptions(repeats=1))
    best = {override for remedy in found.remedies[:2] for override in remedy.overrides}
    assert found.verdict == "high_bias"
    assert {"features.bins=16", "model=mlp", "model.members=5"} <= best


def test_a_pass_ends_on_the_running_average_and_the_next_goes_on_from_the_last_weights():
    class Record(Callback):
        before, after = [], []

        def on_before_backward(self, trainer, learner, loss):
            self.before.append(learner.model.gates.detach().clone())

        def on_fit_start(self, trainer, learner):
            keep = lambda *_: self.after.append(learner.model.gates.detach().clone())  # noqa: E731
            learner.solver.optimizer.register_step_post_hook(keep)

    _, model, x, y = next(Ensemble.examples())
    options = OptimizerOptions(batch_size=4, max_iter=2)
    assert fit(model, Rows(x, y), options, callbacks=[Record()]).optimizer == "averaged_muon"
    torch.testing.assert_close(Record.before[1:], Record.after[:-1], rtol=0, atol=0)
    average = 0
    for made, gates in enumerate(Record.after, 1):
        average += 5 / (made + 4) * (gates - average)
    torch.testing.assert_close(model.gates.float(), average)


@pytest.mark.parametrize(("unit", "offset"), [(1e-5, 0), (1e-12, 0), (1e12, 0), (1, 1e9)])
def test_the_targets_unit_and_offset_change_nothing(unit, offset):
    def predicted(unit, offset):
        _, model, x, y = next(Ensemble.examples())
        fit(model, Rows(x, y * unit + offset), OptimizerOptions(batch_size=4, max_iter=4))
        return (model.predict(x) - offset) / unit

    torch.testing.assert_close(predicted(unit, offset), predicted(1, 0), rtol=0, atol=1e-3)


@pytest.mark.parametrize("optimizer", ["auto", "adam", "sgd", "lbfgs"])
def test_ramps_made_for_each_batch_train_as_those_of_the_whole_table_do(table, optimizer):
    job = job_on(table, "wave", {"members": 2}, {"name": optimizer, "max_iter": 1})
    name, dataset = tasks.load(job)
    (one, short), (other, _) = (tasks.task_named(name).start(job, dataset) for _ in range(2))
    whole = other.rows(dataset.parts["train"])
    assert short.x.shape[1] == 12 and whole.x.shape[1] == one.model.n_features > 200
    ends = [job.fit(p.model, rows[:40]).objective for p, rows in ((one, short), (other, whole))]
    assert ends[0] == pytest.approx(ends[1], rel=1e-3)


def test_wide_rows_get_adam():
    x, y = sparse.random(40, 1500, 0.01, format="csr", random_state=0), np.arange(40) % 2
    found = fit(Ensemble(1500, 2), Rows.of(x, y), OptimizerOptions(max_iter=1))
    assert found.optimizer == "averaged_adam"


@pytest.mark.parametrize("n_classes", [None, 3])
def test_gradients_lie_as_their_weights_do_or_ddp_would_warn(n_classes):
    (model := Ensemble(4, n_classes)).loss(torch.ones(6, 4), torch.zeros(6)).sum().backward()
    assert all(weight.stride() == weight.grad.stride() for weight in model.parameters())
