"""What the other methods' figures and tables hold, against numpy, scipy and planted truths."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.metrics import precision_score, recall_score

from thetalab.features import FeatureOptions
from thetalab.report.page import own_sections

UNSCALED = {"features": FeatureOptions(scale="none")}


def axes_of(section):
    return [axes for figure in section.figures for axes in figure.axes]


def test_clusters_are_drawn_and_profiled_in_the_original_units(fitted):
    group = np.repeat([0, 1, 2], [20, 30, 50])
    centres = np.array([(0, 100), (10, 300), (20, 100)])
    x = centres[group] + np.random.default_rng(0).normal(size=(100, 2)) * [0.3, 3]
    options = {"n_clusters": 3, "n_init": 2, "elbow": 5}
    found = fitted(pd.DataFrame(x, columns=["a", "b"]), "kmeans", options, split=[1, 0, 0])
    means = np.array([x[group == k].mean(0) for k in range(3)])

    curve, ring = axes_of(found.sections["Elbow"])[0].lines
    within = ((x - means[group]) ** 2 / x.var(0)).sum(1).mean()
    assert_allclose(curve.get_xydata()[[0, 2]], [(1, 2), (3, within)], rtol=0.02)
    assert_allclose(ring.get_xydata(), [(3, within)], rtol=0.02)

    rows = {name: values for name, *values in found.sections["Profiles"].table.rows}
    order = [[20, 30, 50].index(size) for size in rows["rows"][1:]]
    medians = [np.median(x, 0), *(np.median(x[group == k], 0) for k in order)]
    assert_allclose(np.c_[rows["a"], rows["b"]], medians)
    apart = {size: words for _, size, _, words in found.sections["What the groups are"].table.rows}
    assert apart[20].startswith("low a") and apart[30].startswith("high b")
    dots, *_, crosses = axes_of(found.sections["Clusters"])[0].collections
    assert_allclose(crosses.get_offsets(), means[order], atol=1e-3)
    assert_allclose(dots.get_offsets(), x, atol=1e-3)
    colours = map(tuple, dots.get_facecolors())
    assert len(set(zip(group, colours, strict=True))) == len(np.unique(dots.get_fc(), axis=0)) == 3


def test_the_variance_the_view_and_the_loadings_are_scikit_learns(fitted):
    random = np.random.default_rng(0)
    x = random.normal(size=(80, 3)) @ random.normal(size=(3, 3))
    frame, peer = pd.DataFrame(x, columns=["a", "b", "c"]), PCA(3).fit(x)
    found = fitted(frame, "pca", {"n_components": 3}, job=UNSCALED, split=[1, 0, 0])
    (axes,), percent = axes_of(found.sections["Variance"]), 100 * peer.explained_variance_ratio_
    assert_allclose(axes.patches[0].get_data().values, percent, atol=1e-3)
    assert_allclose(axes.lines[0].get_xydata(), np.c_[[1, 2, 3], percent.cumsum()], atol=1e-3)
    points = axes_of(found.sections["2-D view"])[0].collections[0].get_offsets()
    assert_allclose(abs(points), abs(peer.transform(x)[:, :2]), atol=1e-3)
    loadings = [row[1:] for row in found.sections["Components"].table.rows]
    assert_allclose(np.abs(loadings), abs(peer.components_.T), atol=1e-3)


def test_components_and_reconstructions_of_images_are_scikit_learns(fitted, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(8, 4, 5), dtype=np.uint8)
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    found = fitted(tmp_path, "pca", {"n_components": 2}, job=UNSCALED, split=[1, 0, 0])
    x, peer = found.train.x, PCA(2).fit(found.train.x)
    components, before, after = (
        np.array([image.get_array().ravel() for image in axes.images])
        for title in ("Components", "Reconstruction")
        for axes in axes_of(found.sections[title])
    )
    stretched = abs(peer.components_) / abs(peer.components_).max(1, keepdims=True)
    assert_allclose(2 * abs(components - 0.5), stretched, atol=1e-3)
    assert_allclose(before, x, atol=1e-6)
    assert_allclose(after, peer.inverse_transform(peer.transform(x)).clip(0, 1), atol=1e-3)


def test_a_palettes_bars_are_its_colours_shares_of_the_pixels(fitted, tmp_path):
    pixels = np.zeros((4, 5, 3), np.uint8)
    pixels[:3], pixels[3, :2], pixels[3, 2:4] = (200, 0, 0), (0, 0, 5), (0, 0, 10)
    Image.fromarray(pixels).save(tmp_path / "flag.png")
    found = fitted(tmp_path / "flag.png", "palette", {"n_clusters": 2, "n_init": 1})
    before, after = (a.images[0].get_array() for a in axes_of(found.sections["Before and after"]))
    assert_array_equal(before, pixels)
    assert_array_equal(after[3], [(0, 0, 6)] * 5)
    red, dark = axes_of(found.sections["Palette"])[0].patches
    assert (red.get_height(), dark.get_height()) == (75, 25)
    assert_allclose(red.get_facecolor()[:3], (200 / 255, 0, 0))


def test_an_anomaly_report_shows_scipys_gaussian_and_the_rows_outside_it(fitted):
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 2)) * [1, 5] + [0, 50]
    x[:40] += random.normal(size=(40, 2)) * [4, 20]
    frame = pd.DataFrame(x, columns=["a", "b"]).assign(y=(np.arange(400) < 40) * 1)
    found = fitted(frame, "anomaly", {"covariance_type": "diag"}, job=UNSCALED, target="y")
    normal, val = found.train.x[found.train.y == 0], found.val
    peer = stats.multivariate_normal(normal.mean(0), normal.var(0))
    epsilon, peak = float(found.subject.pipeline.model.threshold), peer.logpdf(peer.mean)
    flagged = peer.logpdf(val.x) < epsilon

    scores, trade_off = axes_of(found.sections["Threshold"])
    counts = {bars[0].get_label(): bars.datavalues.sum() for bars in scores.containers}
    assert counts == {"normal": (val.y == 0).sum(), "anomalous": val.y.sum()}
    assert scores.lines[0].get_xdata()[0] == pytest.approx(peak - epsilon, 1e-3)
    point = recall_score(val.y, flagged), precision_score(val.y, flagged)
    assert point[0] != point[1]
    assert_allclose(trade_off.lines[1].get_xydata(), [point])

    _, red, rings, limit = axes_of(found.sections["Density"])[0].collections
    assert_allclose(red.get_offsets(), val.x[flagged], atol=1e-4)
    assert_allclose(peer.logpdf(limit.get_paths()[0].vertices), epsilon, atol=0.05)
    assert_allclose(peer.logpdf(rings.get_paths()[0].vertices), peak - np.log(2), atol=0.05)
    for axes, column in zip(axes_of(found.sections["Histograms"]), normal.T, strict=True):
        grid, density = axes.lines[0].get_data()
        assert_allclose(density, stats.norm.pdf(grid, column.mean(), column.std()), atol=1e-3)

    rows = found.sections["Flagged rows"].table.rows
    assert rows[0][1] == peer.logpdf(x).argmin() + 1
    for _, row, density, _ in rows:
        assert density == pytest.approx(peer.logpdf(x[row - 1]), 1e-3)


def test_a_recommenders_report_keeps_two_clubs_apart(fitted):
    random = np.random.default_rng(0)
    pairs = [(u, 2 * i + u % 2) for u in range(40) for i in random.permutation(16)[: 6 + u // 8]]
    frame = pd.DataFrame([(f"u{u}", f"i{i}") for u, i in pairs], columns=["user", "item"])
    options = {"ranking": {"n_factors": 2, "l2": 1, "confidence": 5}}
    found = fitted(frame, "collaborative", options, split=[1, 0, 0])

    def club(name):
        return int(name[1:]) % 2

    for item, near, _ in found.sections["Similar items"].table.rows:
        assert club(item) == club(near) and item != near
    for who, has, recommended, *_ in found.sections["Sample recommendations"].table.rows:
        if who and who.startswith("u"):
            user, taken = who, set(frame.item[frame.user == who])
        assert has in taken and recommended not in taken and club(recommended) == club(user)
    names = axes_of(found.sections["Items"])[0].texts
    assert len({(club(name.get_text()), name.xy[0] > 0) for name in names}) == 2

    search = [{"l2": l2, "implicit": i, "rmse": l2 + i} for l2 in (4, 1) for i in (0, 0.5)]
    trained = replace(found.subject.trained, findings={"search": search})
    (axes,) = axes_of(next(own_sections["ratings"](replace(found.subject, trained=trained))))
    lines = {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
    assert lines == {"implicit=0": [[1, 1], [4, 4]], "implicit=0.5": [[1, 1.5], [4, 4.5]]}


def test_an_ocr_report_stacks_the_gains_and_reads_the_test_scenes():
    ceilings = [(None, 0.5, None), ("detection", 0.75, 0.25), ("recognition", 0.875, 0.125)]
    findings = {"ceilings": [{"stage": n, "score": s, "gain": g} for n, s, g in ceilings]}
    losses = {"detector": [3, 2], "classifier": [9, 4]}
    scenes = {"train": "black", "test": "white"}
    subject = SimpleNamespace(
        trained=SimpleNamespace(
            findings=findings, result=SimpleNamespace(details={"stage_losses": losses})
        ),
        dataset=SimpleNamespace(
            of=lambda part: [SimpleNamespace(image=Image.new("RGB", (9, 9), scenes[part]))]
        ),
        pipeline=SimpleNamespace(model=SimpleNamespace(read=lambda image: [])),
    )
    ceiling, costs, readings = own_sections["ocr"](subject)
    bars = [(bar.get_x(), bar.get_width()) for bar in axes_of(ceiling)[0].patches]
    assert bars == [(0, 0.5), (0.5, 0.25), (0.75, 0.125)]
    assert ceiling.table.rows[1] == ["detection", 0.75, 0.25]
    assert {line.get_label(): [*line.get_ydata()] for line in axes_of(costs)[0].lines} == losses
    assert axes_of(readings)[0].images[0].get_array().min() == 255
