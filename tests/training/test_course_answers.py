"""The course's worked examples, and NIST's certified least-squares problems."""

import re

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.io import loadmat

from thetalab import LinearRegression, LogisticRegression
from thetalab.features import FeatureOptions, Features
from thetalab.models import MLP, Linear, Logistic
from thetalab.optim import Objective, Rows


@pytest.fixture
def course(reference_data):
    def read(name):
        table = np.loadtxt(reference_data / "course" / f"{name}.txt", delimiter=",")
        return table[:, :-1], table[:, -1]

    return read


def at(model, x, y, theta):
    """J and ∇J, with the intercept first as in the course."""
    objective = Objective(model.double(), Rows.of(x, y))
    objective.theta = torch.tensor(np.roll(theta, -1), dtype=torch.float64)
    cost, gradient = objective.cost_and_gradient()
    return cost, np.roll(gradient.numpy(), 1)


def theta_of(estimator):
    return np.append(estimator.intercept_, estimator.coef_)


def powers(x, degree, scale="none"):
    features = Features(FeatureOptions(scale, degree), [True] * x.shape[1])
    return features.fit_transform(torch.tensor(x)).numpy(), features


def test_ex1_cost(course):
    assert at(Linear(1), *course("ex1data1"), [0, 0])[0] == pytest.approx(32.072734, abs=1e-6)
    assert at(Linear(1), *course("ex1data1"), [-1, 2])[0] == pytest.approx(54.242455, abs=1e-6)


@pytest.mark.parametrize("tol", [0, None])
def test_ex1_gradient_descent(course, tol):
    model = LinearRegression(optimizer="full_batch", lr=0.01, max_iter=1500, tol=tol)
    model.fit(*course("ex1data1"))
    assert_allclose(theta_of(model), [-3.630291, 1.166362], atol=1e-6)
    assert (model.n_iter_, model.result_.status) == (1500, "max_iter")


def test_ex1_normal_equation(course):
    model = LinearRegression(optimizer="normal_equation").fit(*course("ex1data2"))
    assert_allclose(theta_of(model), [89597.9095, 139.210674, -8738.01911], rtol=5e-9)
    assert model.predict([[1650, 3]])[0] == pytest.approx(293081.46, abs=0.01)


def test_ex2_at_zero(course):
    cost, gradient = at(Logistic(2, l2=0), *course("ex2data1"), [0, 0, 0])
    assert_allclose([cost, *gradient], [0.693147, -0.1, -12.009217, -11.262842], atol=1e-6)


@pytest.mark.parametrize("optimizer", ["auto", "lbfgs", "cg"])
def test_ex2_optimum(course, optimizer):
    x, y = course("ex2data1")
    model = LogisticRegression(l2=0, optimizer=optimizer).fit(x, y)
    assert model.result_.objective == pytest.approx(0.203498, abs=1e-6)
    assert_allclose(theta_of(model), [-25.16133, 0.206232, 0.201472], rtol=3e-6)
    assert model.predict_proba([[45, 85]])[0, 1] == pytest.approx(0.77629, abs=1e-5)
    assert model.score(x, y) == 0.89


def test_ex2_where_the_course_stops_is_a_stall(course):
    with pytest.warns(UserWarning, match="Stalled.*Scale the features"):
        model = LogisticRegression(l2=0, optimizer="full_batch", lr=0.001).fit(*course("ex2data1"))
    assert model.result_.status == "stalled"
    assert model.result_.objective == pytest.approx(0.63, abs=0.005)


def test_ex2_regularised(course):
    x, y = course("ex2data2")
    terms, _ = powers(x, 6)
    assert at(Logistic(27, l2=10), terms, y, np.ones(28))[0] == pytest.approx(3.164509, abs=1e-6)
    model = LogisticRegression(l2=1).fit(terms, y)
    assert model.result_.objective == pytest.approx(0.529003, abs=1e-6)
    assert model.score(terms, y) == pytest.approx(0.8305, abs=1e-4)


def test_ex5(reference_data):
    data = loadmat(reference_data / "course" / "ex5data1.mat")
    cost, gradient = at(Linear(1, l2=1), data["X"], data["y"], [1, 1])
    assert_allclose([cost, *gradient], [303.993192, -15.303016, 598.250744], atol=1e-6)

    terms, features = powers(data["X"], 8, "standard")
    grid = [0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10]
    models = {l2: LinearRegression(l2=l2).fit(terms, data["y"].ravel()) for l2 in grid}

    def error(l2, part):
        predicted = models[l2].predict(features(torch.tensor(data[f"X{part}"])))
        return np.mean((predicted - data[f"y{part}"].ravel()) ** 2) / 2

    assert min(grid, key=lambda l2: error(l2, "val")) == 3
    assert_allclose([error(3, "val"), error(3, "test")], [3.8322, 3.5720], atol=1e-4)


def test_two_sigmoid_layers_give_xnor():
    network = MLP(2, 2, hidden_layer_sizes=2, activation="sigmoid").requires_grad_(False)
    network.weights[0][:] = torch.tensor([[20, 20], [-20, -20]])  # AND, NOR
    network.biases[0][:] = torch.tensor([-30, 10])
    network.weights[1][:] = torch.tensor([[-20, -20], [20, 20]])  # NOR, OR
    network.biases[1][:] = torch.tensor([10, -10])
    assert network.predict(torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]])).tolist() == [
        1,
        0,
        0,
        1,
    ]


@pytest.mark.parametrize("scale", ["none", "standard"])
@pytest.mark.parametrize(
    ("name", "degree", "digits"),
    [("Norris", 1, 6), ("Pontius", 2, 6), ("Wampler1", 5, 6), ("Filip", 10, 6), ("Longley", 1, 11)],
)
def test_nist(reference_data, name, degree, digits, scale, device):
    path = reference_data / "nist" / f"{name}.dat"
    certified = [float(b) for b in re.findall(r"^\s+B\d+\s+(\S+)", path.read_text(), re.MULTILINE)]
    table = np.loadtxt(path, skiprows=60)
    terms, features = powers(table[:, 1:], degree, scale)
    model = LinearRegression(device=device).fit(terms, table[:, 0])
    weight, bias = features.undo(*model.module_.coefficients())
    assert_allclose(np.append(bias, weight), certified, rtol=10.0**-digits)
    assert model.result_.status == "converged"
