"""The walk along one setting, and fits that start where a trial ended."""

import math

import numpy as np
import pytest
import torch

from thetalab import CollaborativeFilter
from thetalab.methods.collaborative.ranking import _of_items, _worth_fitting
from thetalab.methods.collaborative.search import lowest
from thetalab.models import Collaborative
from thetalab.optim import OptimizerOptions, Rows
from thetalab.training.fit import fit


@pytest.mark.parametrize(
    ("bottom", "nearest", "trials"), [(0.2, 0.25, 4), (1.0, 1, 3), (5.0, 4, 5), (0.5**0.5, None, 2)]
)
def test_the_walk_finds_the_bottom_of_a_parabola_without_trying_it(bottom, nearest, trials):
    tried = []

    def error(value):
        tried.append(value)
        return 1 + math.log(value / bottom) ** 2

    best, estimate = lowest(error, 1.0)
    assert estimate == pytest.approx(bottom) and len(tried) == trials
    assert best == nearest or (nearest is None and best in tried)


def test_the_last_fit_starts_lower_and_ends_where_a_fresh_one_does(pairs, device):
    searched = CollaborativeFilter(2, ranking=False, tol=1e-6, device=device).fit(*pairs)
    chosen = min(searched.search_, key=lambda trial: trial["rmse"])
    chosen = {name: value for name, value in chosen.items() if name != "rmse"}
    fresh = CollaborativeFilter(2, ranking=False, tol=1e-6, device=device, **chosen).fit(*pairs)
    assert searched.result_.costs[0] < fresh.result_.costs[0] / 2
    assert searched.result_.objective == pytest.approx(fresh.result_.objective, rel=1e-3)


def test_the_search_leaves_the_plateau_where_only_biases_are_left():
    """Faint tastes under loud noise: at the first λ, both kinds of model are their biases."""
    random = np.random.default_rng(2)
    x = np.column_stack(np.divmod(random.choice(400 * 250, 20_000, replace=False), 250))
    taste = (random.normal(size=(400, 3))[x[:, 0]] * random.normal(size=(250, 3))[x[:, 1]]).sum(1)
    y = taste / 3**0.5 + random.normal(0, 2, len(x))
    model = CollaborativeFilter(4, ranking=False, device="cpu").fit(x, y)
    assert np.corrcoef(model.predict(x), taste)[0, 1] > 0.6


def test_a_last_fit_after_a_search_stops_sooner_and_says_by_which_bound(pairs):
    usual, given = (
        CollaborativeFilter(2, ranking=False, tol=tol, device="cpu").fit(*pairs).result_
        for tol in (None, 1e-5)
    )
    assert "tol 0.001" in usual.message and "tol 1e-05" in given.message
    assert usual.iterations < given.iterations
    assert usual.objective == pytest.approx(given.objective, rel=0.01)


def test_new_pairs_leave_the_penalty_of_a_model_that_goes_on(pairs):
    x, y = torch.tensor(pairs[0]), torch.tensor(pairs[1]).float()
    model = Collaborative(n_factors=2, l2=1, implicit=1)
    model.describe(40, 30)
    fit(model, Rows.of(x[:300], y[:300]), OptimizerOptions(max_iter=2), device="cpu")
    before = model.penalty().item()
    model.prepare(x, y, None)
    assert model.penalty().item() == pytest.approx(before, rel=1e-4)


@pytest.mark.parametrize(
    ("counts", "kept"),
    [([0, 1, 2, 3, 94], [3, 4]), ([0, 1, 2, 2, 15], [2, 3, 4]), ([0, 1, 1, 2], [1, 2, 3])],
)
def test_trials_leave_out_rare_items_only_while_they_hold_few_pairs(counts, kept):
    is_kept = _worth_fitting(torch.tensor(counts))
    x = torch.tensor([[7, item] for item in range(-1, len(counts))], dtype=torch.int32)
    rows = _of_items(is_kept, Rows(x, x[:, 1].float()))
    assert rows.y.tolist() == kept and rows.x[:, 1].tolist() == list(range(len(kept)))
