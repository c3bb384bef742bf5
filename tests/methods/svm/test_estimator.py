import numpy as np
import pytest
import torch
from scipy.io import loadmat
from sklearn.datasets import load_iris, make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from thetalab import SVM
from thetalab.methods.svm.calibration import fit_sigmoids
from thetalab.models.svm import BinaryProblems


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kernel", ["linear", "gaussian"])
def test_scikit_learns_checks(kernel):
    # The checks compare weighted with repeated rows to seven digits, which needs a tight gap.
    check_estimator(SVM(kernel=kernel, tol=1e-12), on_skip=None)


def test_ex6_grid(reference_data):
    data = loadmat(reference_data / "course" / "ex6data3.mat")
    grid, errors = [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30], {}
    for C in grid:
        for sigma in grid:
            svm = SVM(C, kernel="gaussian", sigma=sigma).fit(data["X"], data["y"].ravel())
            assert svm.result_.status == "converged"
            errors[C, sigma] = 1 - svm.score(data["Xval"], data["yval"].ravel())
    assert errors[1, 0.1] == min(errors.values()) == pytest.approx(0.035)


def test_spam(reference_data, device):
    train, test = (loadmat(reference_data / "course" / f"spam{n}.mat") for n in ("Train", "Test"))
    svm = SVM(0.1, device=device).fit(train["X"], train["y"].ravel())
    assert svm.score(train["X"], train["y"].ravel()) == pytest.approx(0.99825)
    assert svm.score(test["Xtest"], test["ytest"].ravel()) == pytest.approx(0.989)


def test_pairs_have_scikit_learns_order_and_sign():
    x, y = load_iris(return_X_y=True)
    ours, peer = SVM(tol=1e-9).fit(x, y), SVC(kernel="linear", tol=1e-9).fit(x, y)
    np.testing.assert_allclose(ours.coef_, peer.coef_, atol=1e-3)
    np.testing.assert_allclose(ours.intercept_, peer.intercept_, atol=1e-2)
    assert not hasattr(SVM(kernel="gaussian").fit(x, y), "coef_")
    assert not hasattr(ours, "predict_proba")


@pytest.mark.parametrize(
    ("classes", "multiclass"), [(2, "one_vs_one"), (3, "one_vs_one"), (3, "one_vs_all")]
)
def test_probabilities_are_near_the_true_ones(classes, multiclass, device):
    centres = np.array([[0, 0], [2, 0], [1, 2]])[:classes]
    x, y = make_blobs(2300, centers=centres, random_state=0)
    svm = SVM(kernel="gaussian", probability=True, multiclass=multiclass, device=device)
    p = svm.fit(x[:300], y[:300]).predict_proba(x[300:])
    true = np.exp(-((x[300:, None] - centres) ** 2).sum(2) / 2)
    np.testing.assert_allclose(p.sum(1), 1)
    assert log_loss(y[300:], p) < log_loss(y[300:], true / true.sum(1, keepdims=True)) + 0.1


def test_probabilities_do_not_trust_a_fit_to_noise():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(200, 10)), np.arange(200) % 2
    svm = SVM(1000, kernel="gaussian", sigma=1.5, probability=True).fit(x, y)
    assert svm.score(x, y) == 1 and np.abs(svm.predict_proba(x) - 0.5).max() < 0.25


def test_probabilities_with_a_class_of_one_row():
    x, y = np.arange(9.0)[:, None], [0, 0, 0, 0, 1, 1, 1, 1, 2]
    np.testing.assert_allclose(SVM(probability=True).fit(x, y).predict_proba(x).sum(1), 1)


def test_sigmoid_is_a_logistic_fit_to_platts_targets():
    rng = np.random.default_rng(0)
    h = rng.normal(3, 2, size=80)
    positive = h + rng.normal(size=80) > 3
    target = np.where(positive, 1 - 1 / (positive.sum() + 2), 1 / ((~positive).sum() + 2))
    peer = LogisticRegression(C=1e12, tol=1e-10)
    peer.fit(np.r_[h, h][:, None], np.repeat([1, 0], 80), np.r_[target, 1 - target])
    ours = fit_sigmoids(*(torch.tensor(part)[None] for part in (h, positive, np.ones(80))))
    np.testing.assert_allclose(ours[0], [peer.coef_[0, 0], peer.intercept_[0]], rtol=1e-5)


def test_coupling_recovers_consistent_probabilities():
    p = torch.tensor([[0.5, 0.05, 0.3, 0.15]], dtype=torch.float64)
    contests = BinaryProblems(4, "one_vs_one")
    torch.testing.assert_close(contests.probabilities(p.log() @ contests.sides.T.double()), p)
