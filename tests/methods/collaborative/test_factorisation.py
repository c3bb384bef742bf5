"""The objective and its solvers, against independent answers."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

import thetalab
from thetalab.errors import UserError
from thetalab.gradcheck import check_model
from thetalab.methods.collaborative.solver import ALS
from thetalab.models.collaborative import Collaborative
from thetalab.optim import Objective, OptimizerOptions, Rows
from thetalab.training.fit import fit

CollaborativeFilter = partial(thetalab.CollaborativeFilter, ranking=False)
FILMS = np.array([[5, 5, 0, 0], [5, -1, -1, 0], [-1, 4, 0, -1], [0, 0, 5, 4], [0, 0, 5, 0]])


def values(tensor):
    return tensor.detach().cpu().double().numpy()


def test_five_films(device):
    film, user = np.nonzero(FILMS >= 0)
    model = CollaborativeFilter(2, l2=1, form="course", device=device)
    model.fit(np.column_stack([user, film]), FILMS[film, user])
    assert model.predict([[4, film] for film in range(5)]).tolist() == [2.5, 2.5, 2, 2.25, 1.25]


@pytest.mark.parametrize("form", ["biases", "course"])
def test_objective_is_the_stated_sum(pairs, form):
    x, y = pairs
    model = Collaborative(n_factors=3, l2=2.0, form=form)
    result = fit(model, Rows.of(x, y), device="cpu")
    theta, items = values(model.users.factors), values(model.items.factors)
    h = (theta[x[:, 0]] * items[x[:, 1]]).sum(1)
    squares = (theta**2).sum() + (items**2).sum()
    if form == "course":
        h += np.array([y[x[:, 1] == item].mean() for item in x[:, 1]])
    else:
        of_user, of_item = values(model.users.bias), values(model.items.bias)
        h += y.mean() + of_user[x[:, 0]] + of_item[x[:, 1]]
        squares += (of_user**2).sum() + (of_item**2).sum()
    expected = (((h - y) ** 2).sum() / 2 + 2.0 / 2 * squares) / len(y)
    assert result.objective == pytest.approx(expected, rel=1e-5)
    assert result.costs[-1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("form", ["biases", "course"])
@pytest.mark.parametrize("implicit", [0, 1])
@pytest.mark.parametrize("content", [False, True])
def test_als_ends_where_autograd_finds_no_slope(pairs, form, implicit, content, device):
    torch.manual_seed(0)
    rows = Rows(*map(torch.tensor, pairs), torch.rand(600).double() + 0.5)
    model = Collaborative(n_factors=2, l2=8.0, form=form, implicit=implicit)
    model.describe(42, 31, torch.randn(31, 4) if content else None)
    result = fit(model, rows, OptimizerOptions(tol=1e-11, max_iter=1000), device=device)
    _, gradient = Objective(model, rows.to(model.mean.device)).cost_and_gradient()
    assert result.status == "converged"
    assert gradient.abs().max() < 1e-6
    assert (np.diff(result.costs) < 1e-9).all()


@pytest.mark.parametrize(("l2", "bias_l2"), [(8, 0), (0, 8), (0, 0), (1e6, 1e-6)])
def test_implicit_factors_descend_whichever_penalty_is_missing(pairs, l2, bias_l2):
    rows = Rows(*map(torch.tensor, pairs))
    model = Collaborative(n_factors=2, l2=l2, bias_l2=bias_l2, implicit=1)
    result = fit(model, rows, OptimizerOptions(tol=1e-10, max_iter=300), device="cpu")
    assert (np.diff(result.costs) < 1e-9).all()
    assert Objective(model, rows).cost_and_gradient()[1].abs().max() < 1e-4


def test_links_are_kept_for_the_same_pairs_only(pairs):
    x, model = torch.tensor(pairs[0]), Collaborative()
    model.link(x)
    order = model.users.order
    model.link(x.clone())
    assert model.users.order is order
    for column in (0, 1):
        x[:, column] = x[:, column].roll(1)
        model.link(x)
        (fresh := Collaborative()).link(x)
        assert all(map(torch.equal, model.buffers(), fresh.buffers()))


def test_blocks_of_ratings_change_nothing(pairs, monkeypatch):
    whole = CollaborativeFilter(3, l2=1).fit(*pairs).result_.costs
    monkeypatch.setattr("thetalab.methods.collaborative.regressions._BLOCK_PAIRS", 70)
    assert CollaborativeFilter(3, l2=1).fit(*pairs).result_.costs == pytest.approx(whole, rel=1e-6)


def test_a_restored_solver_takes_the_same_step(pairs):
    rows, models = Rows.of(*pairs), [Collaborative(n_factors=3, l2=1, implicit=1) for _ in range(2)]
    for model in models:
        model.prepare(rows.x, rows.y, None)
    first, second = (ALS(Objective(model, rows), OptimizerOptions()) for model in models)
    first.update(first.optimizer, rows)
    models[1].load_state_dict(models[0].state_dict())
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert second.update(second.optimizer, rows) == first.update(first.optimizer, rows)
    assert second.optimality() == first.optimality()


def test_a_full_matrix_gives_the_soft_thresholded_svd(device):
    """The penalty on both factors is a nuclear norm, whose optimum is known."""
    full = np.random.default_rng(0).normal(size=(20, 12))
    u, s, vh = np.linalg.svd(full - full.mean(0), full_matrices=False)
    x = torch.cartesian_prod(torch.arange(20), torch.arange(12))
    model = Collaborative(n_factors=12, l2=3.0, form="course")
    options = OptimizerOptions(tol=1e-12, max_iter=2000)
    fit(model, Rows(x, torch.tensor(full).flatten()), options, device=device)
    product = values(model.users.factors @ model.items.factors.T)
    np.testing.assert_allclose(product, u * (s - 3).clip(0) @ vh, atol=1e-3)


def test_content_based_biases_are_the_same_on_several_threads(pairs, request):
    features = np.random.default_rng(1).normal(size=(31, 3))
    alone = CollaborativeFilter(l2=0.5).fit(*pairs, item_features=features).predict(pairs[0])
    request.getfixturevalue("two_threads")
    model = CollaborativeFilter(l2=0.5).fit(*pairs, item_features=features)
    np.testing.assert_allclose(model.predict(pairs[0]), alone, atol=1e-4)


def test_content_based_is_ridge_for_each_user(pairs, device):
    x, y = pairs
    features = np.random.default_rng(1).normal(size=(31, 3))  # nobody has rated item 30
    model = CollaborativeFilter(l2=0.5, form="course", tol=1e-9, device=device)
    model.fit(x, y, item_features=features)
    means = np.array([*(y[x[:, 1] == item].mean() for item in range(30)), y.mean()])
    items, own = x[x[:, 0] == 7, 1], y[x[:, 0] == 7]
    ridge = Ridge(0.5, fit_intercept=False).fit(features[items], own - means[items])
    outputs = model.outputs([[7, item] for item in range(31)])
    expected = (ridge.predict(features) + means).clip(1, 5)
    np.testing.assert_allclose(outputs["prediction"], expected, atol=1e-4)
    assert not outputs["unknown_item"].any()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("optimizer", "passes", "within"),
    [
        ("lbfgs", 100, 0.002),
        ("cg", 100, 0.002),
        ("full_batch", 200, 0.01),
        ("adam", 30, 0.02),
        ("mini_batch", 30, 0.03),
        pytest.param("sgd", 10, 0.1, marks=pytest.mark.slow),
    ],
)
def test_every_optimizer_nears_the_same_cost(pairs, optimizer, passes, within, device):
    x, y = (part[pairs[0][:, 0] < (10 if optimizer == "sgd" else 40)] for part in pairs)
    best = CollaborativeFilter(3, l2=1).fit(x, y).result_.objective
    model = CollaborativeFilter(3, l2=1, optimizer=optimizer, max_iter=passes, device=device)
    assert model.fit(x, y).result_.objective == pytest.approx(best, rel=within)


def test_a_weight_of_two_is_half_the_penalty(pairs):
    doubled = CollaborativeFilter(2, l2=2, tol=1e-7).fit(*pairs, sample_weight=np.full(600, 2))
    plain = CollaborativeFilter(2, l2=1, tol=1e-7).fit(*pairs)
    np.testing.assert_allclose(doubled.predict(pairs[0]), plain.predict(pairs[0]), atol=0.01)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("l2", [0, 1e-6, 1e6, None])
@pytest.mark.parametrize("y", [[4.0, 3.0], [0.0, 5.0, 1.0]])
def test_tiny_data_stays_finite(l2, y):
    x = [[0, 0], [1, 0], [1, 1]][: len(y)]
    predicted = CollaborativeFilter(l2=l2).fit(x, y).predict(x)
    assert (min(y) <= predicted).all() and (predicted <= max(y)).all()
    if l2 == 0:
        np.testing.assert_allclose(predicted, y, atol=1e-3)


def test_the_witness_notices_an_unpenalised_bias():
    _, model, x, y = next(case for case in Collaborative.examples() if "bias_l2" in case[0])
    assert check_model(model, x, y).witness.passed
    model.ridge = lambda side: torch.tensor([1.5, 1.5, 0.0]).double()
    assert not check_model(model, x, y).witness.passed


@pytest.mark.parametrize(
    "options",
    [
        {"n_factors": 0},
        {"l2": -1},
        {"form": "x"},
        {"implicit": "a"},
        {"form": "course", "bias_l2": 1},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(UserError, match=list(options)[-1]):
        Collaborative(**options)
