"""Verdicts on problems whose fault is known, and their top remedies on rows never seen."""

import pytest
from diagnostics.problems import DEVELOPMENT, FRESH, GOOD
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from thetalab import tasks
from thetalab.cli.arguments import for_hydra
from thetalab.cli.settings import job_from
from thetalab.diagnostics.changes import overrides
from thetalab.diagnostics.diagnosis import DiagnoseOptions, diagnose
from thetalab.diagnostics.verdict import Evidence, judge
from thetalab.tasks.measures import Measure


def error_on_test_rows(problem, job, remedy=()):
    """Train as the command line would, with the remedy's overrides as they were printed."""
    own = overrides(problem.changes)
    if any(override.startswith("model=") for override in remedy):
        own = [override for override in own if not override.startswith("model.")]
    data = [f"data.path={job.data.path}", f"data.test_path={job.data.test_path}", "data.target=y"]
    line = for_hydra([f"model={problem.model}", *own, *data, *remedy], sweeps=False)[1]
    with initialize_config_module("thetalab.conf", version_base="1.3"):
        job = job_from(OmegaConf.to_container(compose("train", line)))
    name, dataset = tasks.load(job)
    task = tasks.task_named(name)
    metrics = task.metrics(task.train(job, dataset).pipeline, dataset.parts["test"])
    return metrics["rmse"] if "rmse" in metrics else 1 - metrics["accuracy"]


def outcome(problem, seed, folder, **options):
    """The verdict and, where there is a fault, whether the top remedy lowers test error."""
    job = problem.write(folder, seed)
    found = diagnose(job, DiagnoseOptions(**options))
    if problem.verdict == GOOD:
        return found.verdict, None
    remedied = error_on_test_rows(problem, job, found.remedies[0].overrides)
    return found.verdict, remedied < error_on_test_rows(problem, job)


@pytest.mark.parametrize("name", ["ring", "wide plane", "wide parabola", "noisy classes"])
def test_a_known_fault_is_found_and_remedied(name, tmp_path):
    problem = next(problem for problem in DEVELOPMENT if problem.name == name)
    verdict, helped = outcome(problem, 1, tmp_path, repeats=2)
    assert verdict == problem.verdict
    assert helped is (None if verdict == GOOD else True)


@pytest.mark.slow
def test_forty_problems_that_the_rule_was_not_developed_on(tmp_path):
    cases = [(problem, 1000 + seed) for seed, problem in enumerate(2 * FRESH)]
    outcomes = [outcome(problem, seed, tmp_path) for problem, seed in cases]
    wrong = [
        (problem.name, seed, verdict)
        for (problem, seed), (verdict, _) in zip(cases, outcomes, strict=True)
        if verdict != problem.verdict
    ]
    helped = [helped for _, helped in outcomes if helped is not None]
    print(f"wrong in {len(cases)}: {wrong}; the top remedy helped {sum(helped)} of {len(helped)}")
    assert len(cases) >= 40
    assert len(wrong) <= 0.1 * len(cases), wrong
    assert sum(helped) >= 0.8 * len(helped)


@pytest.mark.parametrize(
    ("train", "val", "verdict"),
    [
        (0.01, 0.11, "high_variance"),
        (0.15, 0.16, "high_bias"),
        (0.15, 0.30, "both"),
        (0.005, 0.01, "good_fit"),
    ],
)
def test_the_lectures_four_cases(train, val, verdict):
    evidence = Evidence(train, val, 0.005, 0.5, 0.0, "you", 0.005, 0.005)
    assert judge(evidence, Measure("accuracy", "error rate"))[0] == verdict


def test_the_same_errors_are_a_good_fit_where_no_less_is_reachable():
    evidence = Evidence(0.15, 0.16, 0.005, 0.5, 0.15, "you", 0.005, 0.005)
    assert judge(evidence, Measure("accuracy", "error rate"))[0] == "good_fit"
