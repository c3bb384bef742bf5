"""Finding the columns that say most about the target."""

from dataclasses import replace

import numpy as np

from thetalab.data import Dataset, Encoder, Part
from thetalab.diagnostics.changes import Strongest
from thetalab.diagnostics.study import Fold

MOST_KEPT = 32
_MOST_ROWS, _MOST_PAIRED, _MOST_CLASSES = 4000, 128, 10


def can_screen(encoder: Encoder) -> bool:
    """Whether data.features can choose among these columns."""
    named = isinstance(encoder, Encoder) and encoder.inputs and not encoder.is_sparse
    return bool(named) and all(column.kind != "derived" for column in encoder.columns)


def narrowed(fold: Fold, wanted: Strongest) -> Dataset:
    """The fold's data with only the columns that are strongest on its training rows."""
    dataset, encoder = fold.dataset, fold.dataset.encoder
    if wanted.curved not in fold.rankings:
        fold.rankings[wanted.curved] = ranking(encoder, dataset.parts["train"], wanted.curved)
    kept = sorted(fold.rankings[wanted.curved][: wanted.count])
    features = np.isin(_owners(encoder), kept)
    parts = {name: replace(part, x=part.x[:, features]) for name, part in dataset.parts.items()}
    plain = replace(dataset.scored_parts["train"], x=parts["train"].x)
    encoder = replace(encoder, columns=[encoder.columns[index] for index in kept])
    return replace(dataset, encoder=encoder, parts=parts, plain_train=plain)


def ranking(encoder: Encoder, part: Part, curved: bool) -> list[int]:
    """Columns by forward selection: each step takes the term most like what is still unexplained.

    Terms are the features and, if `curved`, their squares and products.
    """
    step = -(-len(part.rows) // _MOST_ROWS)
    x, y, owners = part.x[::step], np.asarray(part.y)[::step], _owners(encoder)
    x = x / np.where((size := abs(x).max(0)) > 0, size, 1)  # so that its squares are finite
    if encoder.classes:
        y = y[:, None] == np.argsort(-np.bincount(y), kind="stable")[:_MOST_CLASSES]
    left = y.reshape(len(x), -1) - y.mean(0)
    # With a first column of ones, the products of two columns include the columns themselves.
    z = np.column_stack([np.ones(len(x)), (x - x.mean(0)) / x.std(0).clip(min=1e-12)])
    partners = z if curved and z.shape[1] <= _MOST_PAIRED else z[:, :1]
    spread = (partners**2).T @ z**2 - (partners.T @ z) ** 2 / len(x)
    spread[spread < 1e-6 * len(x)] = np.inf
    spread[1:] *= 1.5  # products are many, so they must be clearer to be believed

    basis, order = z[:, :1] / len(x) ** 0.5, dict[int, None]()
    for _ in range(min(2 * MOST_KEPT, spread.size)):
        likeness = sum(((partners * column[:, None]).T @ z) ** 2 for column in left.T) / spread
        i, j = np.unravel_index(likeness.argmax(), likeness.shape)
        order |= {int(owners[index - 1]): None for index in (i, j) if index}
        if len(order) >= min(MOST_KEPT, len(encoder.columns)):
            break
        term, spread[i, j] = z[:, i] * z[:, j], np.inf
        term = term - basis @ (basis.T @ term)
        if (length := np.linalg.norm(term)) > 1e-6:
            basis = np.column_stack([basis, term / length])
            left = left - np.outer(basis[:, -1], basis[:, -1] @ left)
    return list(order | dict.fromkeys(range(len(encoder.columns))))


def _owners(encoder: Encoder) -> np.ndarray:
    """The column that each feature comes from."""
    widths = [len(column.feature_names()) for column in encoder.columns]
    return np.repeat(np.arange(len(widths)), widths)
