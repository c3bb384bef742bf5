"""How often a fit reads from the card or uploads to it. Each time, the host waits."""

import re

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.datasets import load_digits

import thetalab
from thetalab.models import MLP
from thetalab.optim import Objective, OptimizerOptions, Rows, choose_solver
from thetalab.training.uploads import upload, uploading_once

X, Y = load_digits(return_X_y=True)
X = X / 16
ROWS_MOVE = re.compile(r"thetalab.(optim.rows|training.(uploads|devices)|linalg.sparse)")

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def counts(card, estimator, x, y):
    card.forget()
    estimator.set_params(device="gpu").fit(x, y)
    return np.array([card.reads.total(), card.uploads.total(), estimator.n_iter_])


def test_the_stand_in_counts(card):
    x = torch.arange(4.0).to("cuda")
    (x * x).sum()
    assert (card.reads.total(), card.uploads.total(), card.uploaded_numbers) == (0, 1, 4)
    float(x[0]), x[x > 1], x.nonzero(), x.cpu(), x[torch.arange(2)], x.new_tensor([1.0])
    assert (card.reads.total(), card.uploads.total()) == (4, 3)


@pytest.mark.parametrize(
    ("estimator", "x", "reads", "uploads"),
    [
        (thetalab.KMeans(10, n_init=1), X, 1, 0),
        (thetalab.MLPClassifier(8, early_stopping=False), X[:400], 1, 1),  # the order of the rows
        (thetalab.MLPClassifier(8, early_stopping=True), X[:400], 2, 1),
        (
            thetalab.MLPClassifier(8, early_stopping=False, batch_size=100),
            sparse.csr_array(X[:400]),
            5,
            1,
        ),
        (thetalab.LogisticRegression(optimizer="mini_batch", lr=0.1), X[:400], 1, 1),
        (thetalab.LogisticRegression(optimizer="full_batch", lr=0.1), X[:400], 1, 0),
        (thetalab.LogisticRegression(optimizer="lbfgs"), X[:400], 15, 0),
    ],
    ids=lambda value: repr(value) if hasattr(value, "fit") else "",
)
def test_each_pass(card, estimator, x, reads, uploads):
    y = Y[: x.shape[0]]
    few, more = (counts(card, estimator.set_params(max_iter=n, tol=0), x, y) for n in (1, 3))
    assert (more - few)[0] <= 2 * reads, card.reads
    assert (more - few)[1] == 2 * uploads and (more - few)[2] == 2, card.uploads


@pytest.mark.parametrize(
    ("estimator", "reads"),
    [(thetalab.KMeans(10), 250), (thetalab.SVM(), 150), (thetalab.SVM(kernel="gaussian"), 120)],
    ids=repr,
)
def test_a_default_fit_on_the_digits(card, estimator, reads):
    assert counts(card, estimator, X, Y)[0] <= reads, card.reads


def test_kmeans_uploads_its_rows_once_and_draws_once_for_each_start(card):
    counts(card, thetalab.KMeans(30, n_init=3, max_iter=1), X, None)
    assert X.size < card.uploaded_numbers < X.size + 3 * (len(X) + 3 * 30 * 64)


@pytest.mark.parametrize("option", ["model.l2", "optimizer.decay"])
def test_select_uploads_the_rows_that_it_fits_and_scores_once_for_all_values(card, cli, option):
    def uploads(values, out):
        card.forget()
        adam = "optimizer=adam optimizer.lr=0.01 optimizer.batch_size=500 optimizer.max_iter=1"
        cli(f"select data.name=breast_cancer model=logistic {option}={values} {adam} {out}")
        return sum(count for line, count in card.uploads.items() if ROWS_MOVE.match(line))

    assert uploads("1,10", "device=gpu out=two") == uploads("1,10,100", "device=gpu out=three") > 0


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
def test_only_equal_rows_share_an_upload(card, form):
    changed = X.clip(max=0.9)
    for other in [(changed, Y), (np.float32(X), Y), (X[1:], Y[1:])]:
        with uploading_once():
            first, again, second = (
                upload(Rows.of(form(x), *rest), torch.device("cuda"), None)
                for x, *rest in [(X, Y), (X, Y), other]
            )
        assert first.x is again.x is not second.x


def test_other_targets_share_only_the_features(card):
    with uploading_once():
        first, second = (upload(Rows.of(X, y), torch.device("cuda"), None) for y in (Y, Y[::-1]))
    assert first.x is second.x
    assert second.y.tolist() == Y[::-1].tolist()


def test_the_copies_that_are_kept_are_bounded(card):
    with uploading_once():
        copies = [upload(Rows.of(X + k), torch.device("cuda"), None).x for k in range(9)]
        assert upload(Rows.of(X + 8), torch.device("cuda"), None).x is copies[8]
        assert upload(Rows.of(X), torch.device("cuda"), None).x is not copies[0]


@pytest.mark.parametrize(("m", "size"), [(60_000, 512), (400_000, 2000), (4_000_000, 8192)])
def test_batches_grow_on_a_gpu(card, m, size):
    def batch_size(device):
        rows, model = Rows(torch.zeros(m, 1), torch.zeros(m)).to(device), MLP(1).to(device)
        options = OptimizerOptions("adam", lr=0.01)
        return choose_solver(options, model, rows)[1](Objective(model, rows), options).batch_size

    assert (batch_size("cpu"), batch_size("cuda")) == (512, size)
