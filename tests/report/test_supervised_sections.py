"""What a supervised run's figures and tables hold, against scikit-learn and planted truths."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import SVC
from torchvision.transforms import v2

from thetalab import tasks
from thetalab.diagnostics.importance import explain
from thetalab.features import FeatureOptions
from thetalab.optim import OptimizerOptions
from thetalab.report import run
from thetalab.report.page import own_sections
from thetalab.report.plots import cost_plots
from thetalab.runs.summary import summarise

UNSCALED = {"features": FeatureOptions(scale="none")}


def axes_of(section):
    return [axes for figure in section.figures for axes in figure.axes]


def whole_report(found):
    subject = found.subject
    subject.explanation = explain(subject.pipeline, subject.dataset, 0)
    summary = summarise(tasks.task_named(found.task), subject.trained, subject.dataset)
    return {s.title: s for s in run.sections(found.task, subject, subject, summary)}


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(300, 2)), columns=["a", "b"])
    return frame.assign(y=3 * frame.a - frame.b + random.normal(size=300))


@pytest.fixture(scope="module")
def labelled(frame):
    """The positive class is the rarer one, and comes first in order."""
    return frame.assign(y=np.where(frame.y > 2, "churned", "stayed"))


@pytest.fixture(scope="module")
def plane(fitted, frame):
    found = fitted(frame, "linear", {"l2": 0}, target="y")
    return found, whole_report(found), LinearRegression().fit(found.train.x, found.train.y)


@pytest.fixture(scope="module")
def churn(fitted, labelled):
    found = fitted(labelled, "logistic", job=UNSCALED, target="y", positive="churned")
    return (
        found,
        whole_report(found),
        LogisticRegression(tol=1e-9).fit(found.train.x, found.train.y),
    )


def test_residuals_are_those_of_the_validation_rows(plane):
    found, sections, peer = plane
    versus, residuals = (a.collections[0].get_offsets() for a in axes_of(sections["Residuals"]))
    predicted = peer.predict(found.val.x)
    assert_allclose(versus, np.c_[predicted, found.val.y], atol=1e-4)
    assert_allclose(residuals, np.c_[predicted, found.val.y - predicted], atol=1e-4)


def test_a_surfaces_contours_lie_at_their_levels(plane):
    _, sections, peer = plane
    axes = axes_of(sections["Fit"])[0]
    surface = axes.collections[0]
    predicted = peer.predict(surface.get_paths()[8].vertices)
    assert_allclose([predicted.min(), predicted.max()], surface.levels[7:9], atol=1e-3)
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("a", "b")


def test_a_curve_is_the_line_through_the_training_rows(fitted, frame):
    found = fitted(frame[["a", "y"]], "linear", {"l2": 0}, target="y")
    (axes,) = axes_of(found.sections["Fit"])
    x, y = axes.lines[0].get_data()
    assert_allclose(y, np.polyval(np.polyfit(found.train.x[:, 0], found.train.y, 1), x), atol=1e-4)
    dots = {dots.get_label(): dots.get_offsets() for dots in axes.collections}
    assert_allclose(dots["validation"], np.c_[found.val.x, found.val.y])


def test_the_tables_hold_each_parts_error_and_each_columns_coefficient(plane):
    found, sections, peer = plane
    table = sections["Metrics"].table
    rows = {row[0]: dict(zip(table.header, row, strict=True)) for row in table.rows}
    for name in ("train", "val", "test"):
        part = getattr(found, name)
        rmse = metrics.root_mean_squared_error(part.y, peer.predict(part.x))
        assert (rows["rows"][name], rows["rmse"][name]) == (len(part.y), pytest.approx(rmse, 1e-4))
    _, a, b = sections["Coefficients"].table.rows
    assert (a[0], b[0]) == ("a", "b")
    assert_allclose([a[1], b[1]], peer.coef_, rtol=1e-4)
    kinds = {row[0]: row[1] for row in sections["Columns"].table.rows}
    assert kinds == {"a": "number", "b": "number", "y": "target"}


def test_importance_and_dependence_follow_the_coefficients(plane):
    _, sections, peer = plane
    (bars,) = axes_of(sections["Columns that matter"])
    assert [text.get_text() for text in bars.texts] == ["a", "b"] and bars.yaxis_inverted()
    # Shuffling a column of variance 1 adds twice its coefficient's square to the squared error.
    rises = [end[0] for _, end in bars.collections[0].get_segments()]
    assert_allclose(rises, np.sqrt(1 + 2 * peer.coef_**2) - 1, rtol=0.3)
    curves = axes_of(sections["How the prediction moves"])
    slopes = {a.get_title(): np.polyfit(*a.lines[0].get_data(), 1)[0] for a in curves}
    assert slopes == pytest.approx(dict(zip("ab", peer.coef_, strict=True)), 1e-3)


def test_over_time_shows_the_truth_leaving_the_prediction(fitted, frame):
    drifting = frame.assign(day=np.arange(300), y=frame.a + 10 * (np.arange(300) >= 270))
    found = fitted(drifting, "linear", {"l2": 0}, target="y", time="day")
    *_, truth, predicted, _ = axes_of(whole_report(found)["Over time"])[0].lines
    day = truth.get_xdata().astype(int)
    assert_allclose(truth.get_ydata(), drifting.y[day], atol=1e-4)
    assert_allclose(predicted.get_ydata(), drifting.a[day], atol=1e-3)


def test_the_confusion_matrix_has_a_row_for_each_actual_class(churn):
    found, sections, peer = churn
    expected = metrics.confusion_matrix(found.val.y, peer.predict(found.val.x))
    assert expected[0, 1] != expected[1, 0]
    (axes,) = axes_of(sections["Confusion matrix"])
    cells = {text.get_position()[::-1]: int(text.get_text()) for text in axes.texts}
    assert cells == {place: count for place, count in np.ndenumerate(expected) if count}
    assert_allclose(axes.images[0].get_array(), expected / expected.sum(1, keepdims=True))
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("predicted", "actual")


def test_the_boundary_encloses_the_rows_that_each_class_wins(churn):
    found, sections, peer = churn
    regions, dots, *_ = axes_of(sections["Decision boundary"])[0].collections
    x = found.train.x[abs(peer.decision_function(found.train.x)) > 0.2]
    assert_array_equal(regions.get_paths()[1].contains_points(x), peer.predict(x) == 1)
    assert_allclose(dots.get_offsets(), found.train.x)


def test_the_curves_of_two_classes_are_for_the_positive_one(churn):
    found, sections, peer = churn
    is_it, p = found.val.y == 0, peer.predict_proba(found.val.x)[:, 0]
    trade_off, roc, calibration = axes_of(sections["Precision, recall, ROC and calibration"])
    precision, recall, _ = metrics.precision_recall_curve(is_it, p)
    assert_allclose(trade_off.lines[0].get_xydata(), np.c_[recall, precision][-2::-1])
    own = metrics.recall_score(is_it, p > 0.5), metrics.precision_score(is_it, p > 0.5)
    assert_allclose(trade_off.lines[-1].get_xydata(), [own])
    alarms, recall, _ = metrics.roc_curve(is_it, p, drop_intermediate=False)
    assert_allclose(roc.lines[0].get_xydata(), np.c_[alarms, recall])
    observed, predicted = calibration_curve(is_it, p, n_bins=len(p) // 10, strategy="quantile")
    assert_allclose(calibration.lines[0].get_xydata(), np.c_[predicted, observed], atol=1e-3)
    rising = axes_of(sections["How the prediction moves"])[0]
    assert rising.get_title() == "a" and (np.diff(rising.lines[0].get_ydata()) > 0).all()


def test_validation_errors_start_after_the_first_epoch_and_costs_before_it(churn):
    found, sections, peer = churn
    costs = axes_of(sections["Cost"])[0].lines[0].get_ydata()
    loss = metrics.log_loss(found.train.y, peer.predict_proba(found.train.x))
    assert costs[-1] == pytest.approx(loss + (peer.coef_**2).sum() / 2 / len(found.train.y), 1e-4)
    result = replace(found.subject.trained.result, validation_errors=[7, 6], trace=[5, 4])
    by_epoch, by_row = (figure.axes[0].lines[-1].get_xydata() for figure in cost_plots(result))
    assert by_epoch.tolist() == [[1, 7], [2, 6]] and by_row.tolist() == [[1000, 5], [2000, 4]]


def test_an_svms_margins_support_vectors_and_refits_are_libsvms(fitted, labelled):
    found = fitted(labelled, "svm", {"kernel": "linear", "C": 0.1}, job=UNSCALED, target="y")
    peers = [SVC(kernel="linear", C=C, tol=1e-6) for C in (0.001, 0.1, 10)]
    peers = [peer.fit(found.train.x, found.train.y) for peer in peers]
    drawn = axes_of(found.sections["Boundary, margins and support vectors"])[0].collections
    for contour, level in zip(drawn[-5:-1], (0, -1, 0, 1), strict=True):
        h = peers[1].decision_function(contour.get_paths()[0].vertices)
        assert_allclose(h, level, atol=0.02)
    assert_allclose(drawn[-1].get_offsets(), found.train.x[np.sort(peers[1].support_)])
    for row, peer in zip(found.sections["The effect of C"].table.rows, peers, strict=True):
        errors = [1 - peer.score(part.x, part.y) for part in (found.train, found.val)]
        assert [row[0], *row[2:]] == pytest.approx([peer.C, *errors])


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Images of 6 × 8 whose bright side names their folder, but for every fourth."""
    folder, random = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for index in range(80):
        side, pixels = index // 40, random.integers(30, size=(6, 8), dtype=np.uint8)
        pixels[:, 4 * side : 4 * side + 4] += 200
        (place := folder / ("left", "right")[side ^ (index % 4 == 0)]).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(place / f"{index}.png")
    return folder


def shown(section):
    (axes,) = axes_of(section)
    return np.array([i.get_array() for i in axes.images]), [text.get_text() for text in axes.texts]


def test_the_gallery_shows_the_mislabelled_images_and_what_augment_does(fitted, images):
    found = fitted(images, "logistic", {"l2": 100}, job=UNSCALED)
    flip = OptimizerOptions(augment=[v2.RandomHorizontalFlip(1)])
    found.subject.job = replace(found.subject.job, optimizer=flip)
    sections = whole_report(found)
    pixels, titles = shown(sections["Worst mistakes"])
    assert len(pixels) == ((found.val.x[:, 0] < 0.5) != found.val.y).sum() > 0
    for image, title in zip(pixels, titles, strict=True):
        assert title == ("is right\nsaid left" if image[0, 0] > 0.5 else "is left\nsaid right")
    pixels, titles = shown(sections["Distorted samples"])
    assert_allclose(pixels[0].ravel(), found.train.x[0], atol=1e-6)
    assert_allclose(pixels[8:16], pixels[:8, :, ::-1], atol=1e-6)


@pytest.mark.parametrize(
    ("model", "options", "name"),
    [("mlp", {"hidden_layer_sizes": 40}, "unit"), ("cnn", {"channels": [40]}, "filter")],
)
def test_the_strongest_weights_are_drawn_upright(fitted, images, model, options, name):
    brief = {"optimizer": OptimizerOptions("adam", max_iter=1)}
    subject = fitted(images, model, options, kind=model, job=brief).subject
    weights = next(p for p in subject.pipeline.model.parameters() if p.ndim > 1)
    with torch.no_grad():  # the last looks for the second pixel of the top line
        weights[-1] = 0
        weights[-1].view(-1)[1] = 50
    pixels, titles = shown(*own_sections[model](subject))
    assert titles[-1] == f"{name} 40"
    assert np.argwhere(pixels[-1] != 0.5).tolist() == [[0, 1]] and pixels[-1, 0, 1] == 1


def test_telling_words_and_mistakes_are_the_planted_ones(fitted):
    random, rows = np.random.default_rng(0), []
    for index in range(200):
        is_spam, filler = index % 2, " ".join(random.choice(["the", "and", "for", "you"], 2))
        word = ("lunch", "prize")[is_spam ^ (index % 7 == 0)]
        rows.append((f"{word} {filler}", ("ham", "spam")[is_spam]))
    frame = pd.DataFrame(rows, columns=["text", "label"])
    frame["text"] += [f" {'q' * (index + 1)}" for index in range(200)]  # so that none is a copy
    found = fitted(frame, "logistic", kind="message", target="label", messages="words")
    train = frame.iloc[found.train.rows]
    for label, word in (("spam", "prize"), ("ham", "lunch")):
        first = found.sections[f"Most telling words for {label}"].table.rows[0]
        counts = train.label[train.text.str.contains(word)].value_counts()
        assert [first[0], *first[2:]] == [word, counts["ham"], counts["spam"]]
    # A message is numbered by its line in the file, where the header is line 1.
    mistakes = found.sections["Misclassified messages"].table.rows
    assert {row[0] - 2 for row in mistakes} == {row for row in found.val.rows if row % 7 == 0}
    for row, actual, predicted, probability, text in mistakes:
        assert actual == frame.label[row - 2] != predicted and probability > 0.5
        assert text.startswith(frame.text[row - 2][:12])
