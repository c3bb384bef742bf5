"""Matrix factorisation against Surprise and implicit. Every fifth row is held out."""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from pyarrow import csv
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from benchmarks.harness import Row, Skip, Timing, contest, race, reference_data, watched, workload
from thetalab import CollaborativeFilter, load

Ratings = tuple[np.ndarray, np.ndarray]


def surprise() -> Any:
    try:
        import surprise
    except ImportError as error:
        raise Skip("pip install scikit-surprise") from error
    return surprise


def implicit_als(x: np.ndarray, confidence: np.ndarray, **options: float) -> Callable[[], Any]:
    """A fit by implicit, on as many threads as ours. It asks for one thread in BLAS."""
    try:
        from implicit.cpu.als import AlternatingLeastSquares
    except ImportError as error:
        raise Skip("pip install implicit") from error
    matrix = csr_matrix((confidence.astype(np.float32), tuple(x.T)))

    def fit() -> Any:
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(
                num_threads=torch.get_num_threads(), random_state=0, **options
            )
            model.fit(matrix, show_progress=False)
        return lambda users: model.recommend(users, matrix[users])[0]

    return fit


@cache
def movielens() -> Ratings:
    frame = pd.read_csv(reference_data() / "movielens-small" / "ratings.csv")
    return frame[["userId", "movieId"]].to_numpy(), frame["rating"].to_numpy()


def generated(m: int, n_users: int, n_items: int) -> Ratings:
    """Users pick from four of 60 genres each, and a few users and items have most of the pairs.

    The ratings are half stars from biases, noise, and tastes that show in the picks too.
    """
    random = np.random.default_rng(0)

    def drawn(weights: np.ndarray, count: int) -> np.ndarray:
        return random.choice(len(weights), count, p=weights / weights.sum())

    users = drawn(random.lognormal(sigma=0.8, size=n_users), 2 * m)
    favourites = random.integers(60, size=(n_users, 4))
    genres = favourites[users, drawn(np.arange(1, 5), len(users))]
    fame, belonging = random.normal(size=n_items), random.normal(size=(60, n_items))
    items = np.empty_like(users)
    for genre in range(60):
        (rows,) = np.where(genres == genre)
        items[rows] = drawn(np.exp(fame + 1.7 * belonging[genre]), len(rows))
    users, items = np.divmod(random.permutation(np.unique(users * n_items + items))[:m], n_items)
    y = 3 + random.normal(0, 0.4, n_users)[users] + random.normal(0.2 * fame, 0.3)[items]
    for strength in np.geomspace(0.2, 0.05, 8):
        of_genres = random.normal(size=60)
        of_users = of_genres[favourites] @ np.arange(1, 5) / 6 + random.normal(0, 0.4, n_users)
        of_items = of_genres @ belonging / 8 + random.normal(0, 0.4, n_items)
        y += strength * of_users[users] * of_items[items]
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


def ndcg(model: Any, liked: np.ndarray) -> float:
    """NDCG@10 against these pairs, of our model or of a function from users to their lists."""
    users, wanted = np.unique(liked[:, 0], return_counts=True)
    if isinstance(model, CollaborativeFilter):
        lists = model.recommend(users)["item"].to_numpy().reshape(-1, 10)
    else:
        lists = model(users)
    hits = np.isin(users[:, None] * 2**32 + lists, liked @ [2**32, 1])
    gains = 1 / np.log2(np.arange(2, 12))
    return float(np.mean(hits @ gains / gains.cumsum()[wanted.clip(max=10) - 1]))


def fitted(train: tuple[np.ndarray, ...], **options: Any) -> CollaborativeFilter:
    """Of the rating model alone, unless `ranking` is given."""
    with warnings.catch_warnings(action="ignore"):  # some fits are cut short on purpose
        return CollaborativeFilter(device="cpu", **{"ranking": False} | options).fit(*train)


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
def ranking_quality() -> Iterator[Row]:
    """Our defaults, searches included. The peer's settings were picked on the test rows.

    Its best are those of the highest NDCG among 64, 128 and 256 factors, four values each of λ and
    alpha, and for ratings two kinds of confidence.
    """
    (x, y), (held, truth) = split(movielens())
    items, places = np.unique(x[:, 1], return_inverse=True)  # or the peer would fit unused ids
    compact, liked = np.column_stack([x[:, 0], places]), held[truth > y.mean()]

    def peer(confidence: np.ndarray, **options: float) -> Callable[[], Any]:
        fit = implicit_als(compact, confidence, **options)
        return lambda: partial(lambda lists, users: items[lists(users)], fit())

    ones, liking = np.ones(len(y)), np.where(y > y.mean(), 1.4, 0.4)
    graded = 1 + np.tanh((y - y.mean()) / y.std())
    for source, train, confidence, best in (
        ("ratings", (x, y), liking, peer(graded, factors=256, regularization=30, alpha=5)),
        ("the pairs alone", (x,), ones, peer(ones, factors=256, regularization=20, alpha=3)),
    ):
        tuned = peer(confidence, factors=64, regularization=30, alpha=3)
        for name, fit in (("defaults", peer(ones)), ("tuned", tuned), ("at its best", best)):
            yield contest(
                f"Lists from {source}, MovieLens small, with the searches",
                partial(fitted, train, ranking=None),
                {f"implicit ALS, {name}": fit},
                lambda model: f"NDCG@10 {ndcg(model, liked):.3f}",
            )


@workload
def repeat_purchases() -> Iterator[Row]:
    """The whole `train` on a shop's earlier invoices, and lists for the last fifth of its lines."""
    log = pd.read_csv(reference_data() / "tables" / "purchases.csv.gz", parse_dates=["InvoiceDate"])
    log = log[(log["Quantity"] > 0) & log["CustomerID"].notna()]
    log = pd.DataFrame(
        {
            "user": log["CustomerID"].astype(int),
            "item": pd.factorize(log["StockCode"])[0],
            "time": log["InvoiceDate"],
        }
    )
    is_later = log["time"] > log["time"].quantile(0.8)
    earlier, later = log[~is_later], log[is_later]
    liked = np.unique(later.loc[later["user"].isin(earlier["user"]), ["user", "item"]], axis=0)

    with tempfile.TemporaryDirectory() as folder:
        earlier.to_csv(path := Path(folder, "log.csv"), index=False)
        options = ["model=collaborative", "data.time=time", f"data.path={path}"]
        ours = command("train", *options, f"out={folder}/run")
        ours.value = load(f"{folder}/run").recommend(repeats=True)[["user", "item"]].astype(int)

    def most_frequent() -> pd.DataFrame:
        """The more popular item wins a tie."""
        counts = earlier.value_counts(["user", "item"]).reset_index()
        counts["sold"] = counts.groupby("item")["count"].transform("sum")
        return counts.sort_values(["count", "sold"], ascending=False).groupby("user").head(10)

    def quality(lists: pd.DataFrame) -> str:
        ranked = lists.assign(rank=lists.groupby("user").cumcount())
        wide = ranked.pivot(index="user", columns="rank", values="item").fillna(-1).astype(int)
        return f"NDCG@10 {ndcg(lambda users: wide.loc[users].to_numpy(), liked):.3f}"

    name = "Lists with repeats, a shop's later purchases: the whole `train` process"
    yield Row(name, ours, {"each user's most frequent items": race(most_frequent)[0]}, quality)


@workload
def ranking_speed() -> Iterator[Row]:
    (x, _), (held, _) = split(generated(1_250_000, 10_000, 4_000))
    chosen = fitted((x,), ranking={"n_factors": 64}).ranking_  # within the training rows
    ranking = {name: chosen[name] for name in ("n_factors", "l2", "confidence")}
    # The peer's alpha is the whole weight of an observed pair. Its defaults score far lower.
    options = {"factors": 64, "regularization": chosen["l2"], "alpha": 1 + chosen["confidence"]}
    peer = implicit_als(x, np.ones(len(x)), **options)
    target = ndcg(peer(), held)
    reaching = (
        n for n in range(1, 16) if ndcg(fitted((x,), ranking=ranking, max_iter=n), held) >= target
    )
    passes = next(reaching, 16)
    yield contest(
        f"Ranking to the peer's NDCG, a million generated interactions: {passes} passes",
        lambda: fitted((x,), ranking=ranking, max_iter=passes),
        {"implicit ALS, tuned": peer},
        lambda model: f"NDCG@10 {ndcg(model, held):.4f}",
        lambda: fitted((x[::10],), ranking=ranking, max_iter=passes),
    )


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


def default_train(x: np.ndarray, **columns: np.ndarray) -> Timing:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        csv.write_csv(pa.table({"user": x[:, 0], "item": x[:, 1]} | columns), path)
        return command("train", "model=collaborative", f"data.path={path}", f"out={folder}/run")


@workload
def recommendation_defaults() -> Iterator[Row]:
    x, y = generated(10**6, 6_040, 3_706)
    yield Row("The whole default `train`, a million generated ratings", default_train(x, rating=y))
    x, _ = generated(10**7, 130_000, 5_000)
    whole, tenth = default_train(x), default_train(x[x[:, 0] % 10 == 0])
    yield Row("The whole default `train`, a log of 10 million interactions", whole, tenth=tenth)


@workload
def recommendation_memory() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        ratings, run, out = (Path(folder, name) for name in ("ratings.csv", "run", "top.csv"))
        x, y = generated(10**7, 130_000, 5_000)
        csv.write_csv(pa.table({"user": x[:, 0], "item": x[:, 1], "rating": y}), ratings)
        options = ["model=collaborative", "model.l2=25", "data.split=[0.98,0,0.02]"]
        train = command("train", *options, f"data.path={ratings}", f"out={run}")
        yield Row("The whole `train` process, 10 million ratings in CSV, `model.l2` given", train)
        top = command("recommend", f"run={run}", f"out={out}")
        yield Row("The whole `recommend` process, 130,000 users × 5,000 items", top)
