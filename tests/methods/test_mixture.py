import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.spatial import distance
from sklearn.metrics import average_precision_score
from sklearn.mixture import GaussianMixture

from thetalab import GaussianAnomalyDetector
from thetalab.errors import UserError
from thetalab.models import Anomaly, model_class
from thetalab.optim import OptimizerOptions, Rows
from thetalab.randomness import drawing_from
from thetalab.training.fit import fit


def groups(m, seed=0, apart=6):
    random = np.random.default_rng(seed)
    centres = apart * np.array([[1, 0, 0], [-1, 1, 0], [-1, -1, 1]])
    x = centres[random.choice(3, m, p=[0.5, 0.3, 0.2])] + random.normal(size=(m, 3))
    return x @ [[1, 5, 0], [0, 10, 0], [0, 3, 0.1]] + 100


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_em_finds_scikit_learns_mixture(kind, device):
    x = groups(600, apart=3)
    ours = GaussianAnomalyDetector(kind, n_components=3, tol=1e-12, device=device).fit(x)
    peer = GaussianMixture(3, covariance_type=kind, reg_covar=0, tol=1e-12, max_iter=500)
    peer.set_params(random_state=0).fit(stats.zscore(x))
    units = np.log(x.std(0)).sum()  # its start, unlike ours, depends on them
    assert_allclose(ours.score_samples(x), peer.score_samples(stats.zscore(x)) - units, atol=1e-3)
    assert ours.result_.objective == pytest.approx(units - peer.score(stats.zscore(x)))
    assert (np.diff(ours.result_.costs) < 1e-12).all()
    covariance = np.cov(x.T, bias=True)
    assert_allclose(ours.mean_, x.mean(0))
    assert_allclose(ours.covariance_, covariance if kind == "full" else covariance.diagonal())


@pytest.mark.parametrize("k", [3, "auto"])
def test_a_weight_repeats_a_row(k):
    x, weight = groups(200), np.arange(200) % 3
    scores = []
    for rows in (Rows.of(x, None, weight.astype(float)), Rows.of(x.repeat(weight, 0))):
        with drawing_from(torch.Generator().manual_seed(0)):
            model = model_class("anomaly", {"n_components": k})(3, n_components=k)
        fit(model, rows, OptimizerOptions(), device="cpu")
        scores.append(model(torch.tensor(x)).detach())
    assert_allclose(*scores, rtol=1e-6)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_auto_blends_the_log_densities_of_its_gaussian_and_its_median_member(kind):
    x = groups(300)
    detector = GaussianAnomalyDetector(kind, n_components="auto").fit(x)
    model = detector.module_
    unit = (model.scale * model.bag.widths).numpy()
    centres = (
        model.centre + model.scale * model.bag.origin
    ).numpy() + unit * model.bag.centres.numpy()
    each = stats.norm.logpdf(x, centres[:, :, None], unit * float(model.bag.variance) ** 0.5)
    bag = np.median(each.sum(3).max(1), 0) - np.log(centres.shape[1])
    covariance = np.cov(x.T, bias=True) if kind == "full" else x.var(0)
    whole = stats.multivariate_normal(x.mean(0), covariance).logpdf(x)
    assert_allclose(detector.score_samples(x), 0.25 * whole + 0.75 * bag)
    assert_allclose(
        detector.contributions(x).sum(1), 2 * (float(model.peak) - detector.score_samples(x))
    )


@pytest.mark.parametrize("m", [5, 100, 130, 1000])
def test_auto_stores_no_row(m):
    x = groups(m)
    model = GaussianAnomalyDetector(n_components="auto").fit(x).module_
    u = model.bag.origin + model.bag.widths * model.bag.centres.flatten(0, 1)
    assert distance.cdist(u, stats.zscore(x)).min() > 1e-5


def test_auto_finds_a_tight_group_of_anomalies_among_nearly_constant_columns():
    random = np.random.default_rng(0)
    x = np.c_[random.normal(size=(500, 30)), random.random((500, 30)) < 0.005]
    x[:30, :30] = 2 + x[:30, :30] / 3
    x[-1, 0] = 1e9
    scores = GaussianAnomalyDetector(n_components="auto").fit(x).score_samples(x)
    assert scores.argmin() == 499
    assert average_precision_score(np.arange(499) < 30, -scores[:-1]) > 0.7


def test_auto_sets_its_threshold_by_a_sample_of_many_rows():
    detector = GaussianAnomalyDetector(n_components="auto", false_alarm_rate=0.1).fit(groups(6000))
    assert 0.08 < (detector.predict(groups(6000, seed=1)) < 0).mean() < 0.12


def test_the_class_of_one_gaussian_refuses_more():
    with pytest.raises(UserError, match="needs Mixture"):
        Anomaly(3, n_components=2)


def test_auto_finds_rows_between_the_groups_and_a_clump_among_its_training_rows(device):
    x = groups(1000)
    x[:10], x[10:20] = x.mean(0), x[10:20] / 20 + [105, 95, 95]
    found = [
        average_precision_score(np.arange(1000) < 20, -detector.fit(x).score_samples(x))
        for detector in (
            GaussianAnomalyDetector(n_components=k, device=device) for k in (1, "auto")
        )
    ]
    assert found[0] < 0.6 and found[1] > 0.9


@pytest.mark.parametrize("k", [3, "auto"])
def test_new_normal_rows_are_flagged_at_the_false_alarm_rate(k):
    detector = GaussianAnomalyDetector(n_components=k, false_alarm_rate=0.1)
    new = groups(2000, seed=9)
    rates = [(detector.fit(groups(120, seed)).predict(new) < 0).mean() for seed in range(4)]
    assert 0.06 < np.mean(rates) < 0.13


@pytest.mark.parametrize("k", [3, "auto"])
def test_awkward_columns_and_the_one_to_blame(k):
    x = np.c_[groups(200), np.ones(200), np.arange(200) % 50 == 0]
    detector = pickle.loads(pickle.dumps(GaussianAnomalyDetector(n_components=k).fit(x)))
    odd = x[1] + np.diag([200, 2000, 1e50, 1, 0])[:4]
    assert (detector.predict(odd) == -1).all()
    assert detector.contributions(odd).argmax(1).tolist() == [0, 1, 2, 3]
    in_other_units = GaussianAnomalyDetector(n_components=k).fit(sparse.csr_array(1e6 * x))
    assert_allclose(in_other_units.decision_function(1e6 * x), detector.decision_function(x), 1e-5)


@pytest.mark.parametrize("k", [0, 1.5, "many", None, 6])
def test_a_wrong_number_of_components_is_refused(k):
    with pytest.raises(UserError, match="n_components"):
        GaussianAnomalyDetector(n_components=k).fit(groups(5))


def test_only_one_gaussian_has_partial_fit():
    assert not hasattr(GaussianAnomalyDetector(n_components="auto"), "partial_fit")
