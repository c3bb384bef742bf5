"""Ratings that are no ordinary table: the course's matrices, five films, and MovieLens."""

import io
import os
import urllib.request
import zipfile
from collections.abc import Mapping, Sized
from dataclasses import replace
from http.client import HTTPException
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import sparse

from thetalab.data.encoder import Encoder
from thetalab.data.options import DataOptions, check_unpacked
from thetalab.data.readers import read_path
from thetalab.data.sources import Source
from thetalab.data.table import Matrix, Table
from thetalab.errors import UserError
from thetalab.files import replacing
from thetalab.methods.collaborative.data import baskets

MOVIELENS_URL = "https://files.grouplens.org/datasets/movielens/ml-latest-small.zip"
#: The ratings file of each MovieLens edition, and its titles.
MOVIELENS_FILES = {"ratings.csv": "movies.csv", "ratings.dat": "movies.dat", "u.data": "u.item"}
_FOLDER = "ml-latest-small"

_VIEWERS = ("Alice", "Bob", "Carol", "Dave")
_FIVE_FILMS = {
    "Love at last": (5, 5, 0, 0),
    "Romance forever": (5, None, None, 0),
    "Cute puppies of love": (None, 4, 0, None),
    "Nonstop car chases": (0, 0, 5, 4),
    "Swords vs. karate": (0, 0, 5, 0),
}


class RatingSets(Source):
    def check(self, options: DataOptions) -> None:
        for option in ("user", "item", "titles", "item_features"):
            if getattr(options, option):
                raise UserError(f"data.{option} is for ratings. Use model=collaborative.")
        if options.path is None and options.name in ("movielens", "five_films"):
            raise UserError(f"data={options.name} holds ratings. Use model=collaborative.")

    def read(self, options: DataOptions, like: Encoder | None) -> Table | None:
        if options.path is None and options.name == "movielens":
            return read_path(replace(options, path=str(movielens_ratings(options)), dir=None), like)
        if options.path is None and options.name == "five_films":
            return five_films(options)
        if options.path is not None and getattr(like, "baskets", False):
            return read_path(options, like, baskets.read)
        return None

    def from_arrays(self, name: str, arrays: Mapping[str, Matrix]) -> Table | None:
        if "Y" in arrays and "R" in arrays:
            return from_matrices(name, arrays["Y"], arrays["R"])
        return None


def five_films(options: DataOptions) -> Table:
    rows = [
        (viewer, film, rating)
        for film, ratings in _FIVE_FILMS.items()
        for viewer, rating in zip(_VIEWERS, ratings, strict=True)
        if rating is not None
    ]
    return _table("five_films", *map(list, zip(*rows, strict=True)))


def from_matrices(source: str, y: Matrix, r: Matrix) -> Table:
    """Y and R have a row for each item and a column for each user. Both are numbered from 1."""
    if y.ndim != 2 or y.shape != r.shape:
        raise UserError(f"{source}: Y has shape {y.shape} and R {r.shape}. Give them one shape.")
    rated = sparse.coo_array(r if sparse.issparse(r) else r.astype(np.float32))
    rated.eliminate_zeros()
    if (rated.data != 1).any():
        raise UserError(f"{source}: R must hold 1 where Y has a rating, and 0 elsewhere.")
    ratings = (y.tocsr() if sparse.issparse(y) else y)[rated.row, rated.col]
    return _table(source, rated.col + 1, rated.row + 1, np.ravel(ratings).astype(np.float64))


def _table(source: str, users: Sized, items: Sized, ratings: Sized) -> Table:
    columns = {"user": users, "item": items, "rating": ratings}
    cells = {name: pa.chunked_array([pa.array(values)]) for name, values in columns.items()}
    return Table(source, cells, np.arange(1, len(users) + 1))


def movielens_ratings(options: DataOptions) -> Path:
    """The ratings of any edition in `data.dir` or the cache, or else the small set, downloaded."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "thetalab"
    root = Path(options.dir or cache).expanduser()
    folders = [root, root / _FOLDER, root / "movielens-small", *sorted(root.glob("ml-*"))]
    for file in (folder / name for folder in folders for name in MOVIELENS_FILES):
        if file.is_file():
            return file
    try:
        _download(root / _FOLDER, options)
    except (OSError, HTTPException, zipfile.BadZipFile, KeyError) as error:
        raise UserError(
            f"MovieLens is not in {root} and could not be downloaded there ({error}). Check the "
            f"connection, or set data.dir to a folder that holds {' or '.join(MOVIELENS_FILES)}."
        ) from error
    return root / _FOLDER / "ratings.csv"


def _download(folder: Path, options: DataOptions) -> None:
    with urllib.request.urlopen(MOVIELENS_URL, timeout=60) as response:
        archive = zipfile.ZipFile(io.BytesIO(response.read()))
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("README.txt", "movies.csv", "ratings.csv"):  # the last marks it as complete
        member = archive.getinfo(f"{_FOLDER}/{name}")
        check_unpacked(MOVIELENS_URL, member.file_size, options)
        with replacing(folder / name) as partial:
            partial.write_bytes(archive.read(member))
