"""Ways to divide a study's pool. None parts groups or copies, or trains on the future."""

from dataclasses import replace

import numpy as np

from thetalab.data.encoder import take
from thetalab.data.split import deal_folds
from thetalab.diagnostics.study import Split, Study
from thetalab.errors import UserError

_MOST_FOLDS = 5


def k_folds(study: Study, k: int, seed: int) -> list[Split]:
    """Each row is validated once, or with data.time each block after the blocks before it."""
    data, random = study.job.data, np.random.default_rng(seed)
    size = study.n_train if study.has_own_validation else len(study)
    pool = take(replace(study.pool, x=np.empty((len(study), 0))), slice(size))
    if pool.time is not None:
        block = np.searchsorted(np.sort(pool.time), pool.time) * (k + 1) // size
        parts = [(block < later, block == later) for later in range(1, k + 1)]
    else:
        y = np.asarray(pool.y) if study.classes else np.zeros(size, int)
        fold = _stratified(y, random.permutation(size).argsort(), pool.group, k)
        parts = [(fold != held, fold == held) for held in range(min(k, size + 1))]
    if not all(train.any() and val.any() for train, val in parts):
        units = "times" if data.time else "groups" if data.group else "rows"
        raise UserError(f"There are too few {units} for {k:,} folds. Use fewer, or more data.")
    return [Split(np.flatnonzero(train), np.flatnonzero(val)) for train, val in parts]


def natural_folds(study: Study) -> int:
    """How many folds leave each fit about as many training rows as the job has."""
    n_val = len(study) - study.n_train
    return min(max(round(len(study) / n_val), 2), _MOST_FOLDS) if n_val else _MOST_FOLDS


def repeated(study: Study, count: int) -> list[Split]:
    """Splits like the job's own, which show how much a result owes to the choice of rows."""
    seed, given = study.job.seed, study.given_split()
    if len(given.val) and (study.has_own_validation or study.job.data.time):
        kept = round(0.9 * study.n_train)
        others = (study.subset(given.train, kept, seed + repeat) for repeat in range(1, count))
        return [given, *(Split(train, given.val) for train in others)]
    k = natural_folds(study)
    if study.job.data.time:
        return k_folds(study, 2 * k, seed)[::-1][: min(count, k)]
    rounds = (k_folds(study, k, seed + turn) for turn in range(-(-count // k)))
    return [split for splits in rounds for split in splits][:count]


def _stratified(y: np.ndarray, ties: np.ndarray, group: np.ndarray | None, k: int) -> np.ndarray:
    """Each row's fold. The only row of a class is in none, so that every fit knows the class."""
    dealt, fold = np.bincount(y)[y] > 1, np.full(len(y), -1)
    if group is not None:
        dealt = ~np.isin(group, group[~dealt])
    fold[dealt] = deal_folds(y[dealt], ties[dealt], None if group is None else group[dealt], k)
    return fold
