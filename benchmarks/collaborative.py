"""Matrix factorisation against Surprise. Every fifth row is held out."""

import tempfile
import warnings
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from benchmarks.harness import Row, Skip, Timing, contest, reference_data, watched, workload
from thetalab import CollaborativeFilter

Ratings = tuple[np.ndarray, np.ndarray]


def surprise() -> Any:
    try:
        import surprise
    except ImportError as error:
        raise Skip("pip install scikit-surprise") from error
    return surprise


@cache
def movielens() -> Ratings:
    frame = pd.read_csv(reference_data() / "movielens-small" / "ratings.csv")
    return frame[["userId", "movieId"]].to_numpy(), frame["rating"].to_numpy()


def generated(m: int, n_users: int, n_items: int) -> Ratings:
    """Half stars from biases, eight tastes and noise. A few users and items have most ratings."""
    random = np.random.default_rng(0)

    def skewed(n: int, spread: float) -> np.ndarray:
        weights = random.lognormal(sigma=spread, size=n)
        return random.choice(n, int(1.4 * m), p=weights / weights.sum())

    keys = np.unique(skewed(n_users, 0.8) * n_items + skewed(n_items, 1.2))
    users, items = np.divmod(random.permutation(keys)[:m], n_items)
    y = 3.5 + random.normal(0, 0.4, n_users)[users] + random.normal(0, 0.4, n_items)[items]
    for strength in np.geomspace(0.35, 0.1, 8):
        y += strength * random.normal(size=n_users)[users] * random.normal(size=n_items)[items]
    y = np.round(2 * (y + random.normal(0, 0.7, m))).clip(1, 10) / 2
    return np.column_stack([users, items]), y


def split(ratings: Ratings) -> tuple[Ratings, Ratings]:
    x, y = ratings
    held = np.arange(len(y)) % 5 == 4
    return (x[~held], y[~held]), (x[held], y[held])


def trainset(train: Ratings) -> Any:
    frame, reader = (
        pd.DataFrame(train[0]).assign(y=train[1]),
        surprise().Reader(rating_scale=(0.5, 5)),
    )
    return surprise().Dataset.load_from_df(frame, reader).build_full_trainset()


def rmse(model: Any, test: Ratings) -> float:
    x, y = test
    if isinstance(model, CollaborativeFilter):
        return float(np.sqrt(np.mean((model.predict(x) - y) ** 2)))
    return float(np.sqrt(np.mean((np.array([model.predict(*p).est for p in x.tolist()]) - y) ** 2)))


def fitted(train: Ratings, **options: Any) -> CollaborativeFilter:
    with warnings.catch_warnings(action="ignore"):  # some fits are cut short on purpose
        return CollaborativeFilter(device="cpu", **options).fit(*train)


def to_peers_rmse(name: str, ratings: Ratings, repeats: int) -> Row:
    """The fewest passes that match SVD. Our time includes indexing the ids, and the peer's not."""
    train, test = split(ratings)
    prepared, l2 = trainset(train), fitted(train, implicit=0).l2_  # chosen within the training rows

    def peer() -> Any:
        return surprise().SVD(random_state=0).fit(prepared)

    target = rmse(peer(), test)
    reaching = (n for n in range(1, 30) if rmse(fitted(train, l2=l2, max_iter=n), test) <= target)
    passes = next(reaching, 30)
    return contest(
        f"Recommender to the peer's RMSE, {name}: λ = {l2:g}, {passes} passes",
        lambda: fitted(train, l2=l2, max_iter=passes),
        {"Surprise SVD": peer},
        lambda model: f"RMSE {rmse(model, test):.4f}",
        lambda: fitted((train[0][::10], train[1][::10]), l2=l2, max_iter=passes),
        repeats,
    )


@workload
def recommendation_quality() -> Iterator[Row]:
    train, test = split(movielens())
    prepared = trainset(train)
    for name, peer in (("SVD", surprise().SVD()), ("SVD++", surprise().SVDpp(cache_ratings=True))):
        peer.random_state = 0
        yield contest(
            "Recommender, MovieLens small, with the search for λ",
            partial(fitted, train),
            {f"Surprise {name}": partial(peer.fit, prepared)},
            lambda model: f"RMSE {rmse(model, test):.4f}",
        )


@workload
def recommendation_speed() -> Iterator[Row]:
    yield to_peers_rmse("MovieLens small", movielens(), repeats=5)
    yield to_peers_rmse("a million generated ratings", generated(10**6, 10_000, 4_000), repeats=2)


@workload
def recommendation_top_10() -> Iterator[Row]:
    train, _ = split(movielens())
    prepared, model = trainset(train), fitted(train, l2=12)
    peer = surprise().SVD(random_state=0).fit(prepared)

    def loop() -> int:
        items, listed = [prepared.to_raw_iid(item) for item in prepared.all_items()], 0
        for user in prepared.all_users():
            raw, seen = prepared.to_raw_uid(user), {item for item, _ in prepared.ur[user]}
            scores = [(peer.predict(raw, i).est, i) for n, i in enumerate(items) if n not in seen]
            listed += len(sorted(scores, reverse=True)[:10])
        return listed

    yield contest(
        "Top 10 for all users, MovieLens small",
        lambda: len(model.recommend()),
        {"a loop over Surprise's `predict`": loop},
        "{:,} rows".format,
    )


def command(*arguments: str) -> Timing:
    """A whole `thetalab` process: its memory includes Python and the libraries."""
    return watched(["-m", "thetalab", *arguments, "device=cpu"])


@workload
def recommendation_memory() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        ratings, run, out = (Path(folder, name) for name in ("ratings.csv", "run", "top.csv"))
        x, y = generated(10**7, 130_000, 5_000)
        csv.write_csv(pa.table({"user": x[:, 0], "item": x[:, 1], "rating": y}), ratings)
        options = ["model=collaborative", "model.l2=25", "data.split=[0.98,0,0.02]"]
        train = command("train", *options, f"data.path={ratings}", f"out={run}")
        yield Row("The whole `train` process, 10 million ratings in CSV, λ given", train)
        top = command("recommend", f"run={run}", f"out={out}")
        yield Row("The whole `recommend` process, 130,000 users × 5,000 items", top)
