"""The recommender's settings, items and lists in the report."""

from collections.abc import Iterator
from itertools import zip_longest

import numpy as np
import torch
from matplotlib.figure import Figure

from thetalab.methods.collaborative.lists import NDCG, K, Lists
from thetalab.methods.collaborative.recommender import Recommender
from thetalab.methods.collaborative.repeats import Repeats
from thetalab.methods.collaborative.search import Options
from thetalab.methods.collaborative.task import recommender
from thetalab.models import Ranking
from thetalab.report.page import Section, Subject, register
from thetalab.report.plots import MOST_POINTS, canvas, label
from thetalab.report.tables import Grid

_NAMED_POINTS, _SAMPLES, _LISTED = 30, 4, 5


@register("ratings")
def sections(subject: Subject) -> Iterator[Section]:
    own, findings = recommender(subject.pipeline), subject.trained.findings
    lists, figures = Lists(own.model), []
    if repeats := findings.get("repeats"):
        yield from _repeats(own, Repeats(**repeats))
    if trials := findings.get("search"):
        figures.append(_search(trials, "implicit", "rmse", "rating model", "RMSE"))
    if trials := findings.get("ranking", {}).get("search"):
        figures.append(_search(trials, "confidence", NDCG, "ranking model", f"NDCG@{K}"))
    if figures:
        yield Section("Choice of λ", "Each point is a short fit on the training rows.", figures)
    alike = "are taken up by the same users" if isinstance(lists.by, Ranking) else "are rated alike"
    text = f"The most popular items, on the two main axes of their factors. Near ones {alike}."
    yield Section("Items", text, [_map(own, lists)])
    text = "For users with few items and with many. These lists hold nothing that a user has."
    yield Section("Sample recommendations", text, table=_samples(own, lists))

    counts, rows = lists.by.items.counts.cpu().numpy(), list[tuple[str, str, float]]()
    for item in np.argsort(-counts, kind="stable")[: min(_SAMPLES, np.count_nonzero(counts))]:
        nearest = zip(*(part.tolist() for part in lists.nearest(int(item), 3)), strict=True)
        rows += [(_name(own, item), _name(own, other), distance) for other, distance in nearest]
    yield Section("Similar items", table=Grid(["item", "near it", "distance"], rows))


def _repeats(own: Recommender, repeats: Repeats) -> Iterator[Section]:
    if repeats.metrics:
        text = (
            f"{repeats.share:.0%} of the rows are repeats. These lists come from a short fit on "
            "the earlier rows, and are scored on the last fifth, repeats included."
        )
        names = ["repeats=true", "buy it again: the user's most frequent", "new items alone"]
        scores = list(repeats.metrics.values())
        rows = [[name, *found.values()] for name, found in zip(names, scores, strict=True)]
        yield Section("Repeats", text, table=Grid(["list", *scores[0]], rows))
    users = [own.encoder.users[user] for user in _sampled_users(own)]
    best = own.recommend(users, _LISTED, repeats=True)
    rows = [
        [row.user, _name(own, own.encoder.item_index[row.item]), "new" if row.is_new else "again"]
        for row in best.itertuples()
    ]
    text = "Old and new items together, as `thetalab recommend repeats=true` lists them."
    yield Section("What to offer", text, table=Grid(["user", "item", ""], rows))


def _sampled_users(own: Recommender) -> list[int]:
    """From those with few items to those with many."""
    counts = own.model.users.counts
    users = counts.argsort(stable=True)[int((counts == 0).sum()) :]
    return users[(torch.linspace(0.2, 0.95, _SAMPLES) * len(users)).long().unique()].tolist()


def _samples(own: Recommender, lists: Lists) -> Grid:
    side, popularity, rows = own.model.users, lists.by.items.counts, list[tuple[object, ...]]()
    for user in _sampled_users(own):
        has = side.others[side.starts[user] : side.starts[user + 1]].tolist()
        best = own.recommend(own.encoder.users[user], _LISTED)
        who = torch.tensor([user], device=lists.device)
        (popular,) = lists.top(who, _LISTED, lambda _: popularity[None] * 1.0)
        columns = [
            [own.encoder.users[user], f"{len(has):,} items"],
            [_name(own, item) for item in has[:: max(len(has) // _LISTED, 1)][:_LISTED]],
            [_name(own, own.encoder.item_index[item]) for item in best["item"]],
            best["prediction" if own.encoder.target else "score"].tolist(),
            [_name(own, item) for item in popular.tolist() if item >= 0],
        ]
        rows += zip_longest(*columns)
    value = "predicted rating" if own.encoder.target else "score"
    return Grid(["user", "has, among others", "recommended", value, "by popularity"], rows)


def _name(own: Recommender, item: int) -> str:
    return (own.encoder.titles and own.encoder.titles[item]) or own.encoder.items[item]


def _search(trials: list[Options], other: str, metric: str, model: str, measure: str) -> Figure:
    axes = canvas(xlabel=f"λ of the {model}", ylabel=f"validation {measure}")
    for value in sorted({trial[other] for trial in trials}):
        points = sorted((t["l2"], t[metric]) for t in trials if t[other] == value)
        axes.plot(*zip(*points, strict=True), marker="o", label=f"{other}={value:g}")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend()
    return axes.figure


def _map(own: Recommender, lists: Lists) -> Figure:
    counts = lists.by.items.counts.cpu().numpy()
    items = np.argsort(-counts, kind="stable")[: min(MOST_POINTS // 3, np.count_nonzero(counts))]
    vectors = lists.by.items.vectors.detach().cpu().numpy()[items]
    if isinstance(lists.by, Ranking):  # a vector's length only says how popular the item is
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-30)
    left, strengths, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    points = np.pad(left * strengths, ((0, 0), (0, 1)))[:, :2]

    axes = canvas(9.6, 6.4, xlabel="first axis", ylabel="second axis")
    sizes = 6 + 70 * counts[items] / counts.max()
    strangers = np.column_stack([np.full(len(items), -1), items])
    levels = own.predictions(strangers)["prediction"]
    dots = axes.scatter(*points.T, s=sizes, c=levels, alpha=0.55, linewidths=0, rasterized=True)
    meaning = "predicted for a user without ratings" if own.encoder.target else "share of the users"
    axes.figure.colorbar(dots, label=meaning, shrink=0.7)
    # The most popular items are named first, wherever the name would not cover another.
    room = np.maximum(np.ptp(points, axis=0), 1e-12) * [0.24, 0.05]
    named: list[np.ndarray] = []
    for item, point in zip(items, points, strict=True):
        if len(named) < _NAMED_POINTS and all((abs(point - p) > room).any() for p in named):
            named.append(point)
            where = {"xytext": (0, 4), "textcoords": "offset points", "ha": "center"}
            axes.annotate(label(_name(own, item), 28), point, fontsize=8, **where)
    return axes.figure
