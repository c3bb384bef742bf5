"""Finding columns that give the target away.

Such a column tells the target by itself, in all but a few stray rows. A strong predictor does not:
its classes overlap, or its numbers scatter.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from thetalab.data.columns.base import Column
from thetalab.data.columns.categories import FEW_VALUES, Category
from thetalab.data.columns.infer import named_as_id
from thetalab.data.columns.numbers import Quantity
from thetalab.data.columns.tags import Tags
from thetalab.data.columns.text import Text
from thetalab.data.encoder import Encoder, Part
from thetalab.data.table import Matrix, Table
from thetalab.errors import quoted

#: Rows for a first look at a number, and for a decision.
GLANCE, SAMPLE = 256, 10_000
#: Fewer rows than these can be copied, put in order or cut cleanly by an honest column.
FEWEST_ROWS, FEWEST_RANKED, FEWEST_CUT = 8, 30, 50
#: Up to so many different whole numbers may be codes, whose order means nothing.
MOST_CODES = 100
#: Exceptions may be this share of the rows, and this share of a constant guess's mistakes.
EXCEPTIONS, OF_BASELINE = 0.04, 0.12
#: The information in the targets, in nats, below which a column could match them by luck: as a
#: copy, and by a rule that is fitted to them. More columns need more.
COPY_EVIDENCE, RULE_EVIDENCE = 8, 22


def giveaways(table: Table, encoder: Encoder, blocks: list[Matrix], train: Part) -> list[str]:
    """Note each column that tells the target by itself, and return their names."""
    if train.y is None or len(train.y) < FEWEST_ROWS or not encoder.inputs or encoder.whole_row:
        return []
    targets, names = _Targets(train, encoder), []
    for column, block in zip(encoder.columns, blocks, strict=True):
        size = max(SAMPLE, 4 * block.shape[1] * isinstance(column, Category))
        # Only a suspect is worth the search for repeated rows, which would vouch for one another.
        if (
            _is_suspect(column, block, targets)
            and _how(column, block, targets.sample(size))
            and (how := _how(column, block, targets.sample(size, distinct=True)))
        ):
            names.append(column.name)
            table.note(
                f"{quoted(column.name)} gives the target {quoted(encoder.target)} away: {how}. "
                "The scores will flatter the model. Add it to data.drop unless it is known before "
                "the target is."
            )
    return names


@dataclass
class _Sample:
    """Training rows in random order, each with the number of rows that it stands for."""

    rows: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    has_classes: bool
    n_columns: int

    def __getitem__(self, kept: np.ndarray) -> "_Sample":
        return replace(self, rows=self.rows[kept], y=self.y[kept], weight=self.weight[kept])

    @cached_property
    def labels(self) -> np.ndarray:
        """Each different target as a class, from the least."""
        return np.unique(self.y, return_inverse=True)[1]

    @cached_property
    def is_discrete(self) -> bool:
        return self.has_classes or bool(self.labels.max() < len(self.y) / 3)

    def has_evidence(self, nats: float) -> bool:
        counts = np.bincount(self.labels)
        return bool(counts @ np.log(len(self.y) / counts) >= nats + np.log(self.n_columns))

    def excuses(self, wrong: np.ndarray, of_baseline: float = OF_BASELINE) -> bool:
        """Whether a rule with these mistakes is beyond luck, and all but perfect."""
        if not self.has_evidence(RULE_EVIDENCE):
            return False
        totals = np.bincount(self.labels, self.weight)
        allowed = min(EXCEPTIONS * totals.sum(), of_baseline * (totals.sum() - totals.max()))
        return bool(self.weight @ wrong <= allowed)


class _Targets:
    """Samples of the training rows, in which a rare class has as many rows as any, if it can."""

    def __init__(self, train: Part, encoder: Encoder) -> None:
        self.train, self.y, self.n_columns = train, np.asarray(train.y), len(encoder.columns)
        self.has_classes = encoder.classes is not None
        self.strata = self.y
        if not self.has_classes:  # a number that is mostly one value, as 0, has a rare class too
            is_usual = self.y == np.median(self.y[:: len(self.y) // SAMPLE + 1])
            self.strata = (is_usual & (is_usual.mean() > 0.5)).astype(int)
        self.counts = np.bincount(self.strata)
        self._samples: dict[tuple[int, bool], _Sample] = {}

    def sample(self, size: int, distinct: bool = False) -> _Sample:
        if (size, distinct) not in self._samples:
            random = np.random.default_rng(0)
            among = (self.counts * len(self.counts)).clip(1, len(self.y))
            chance = (size / among).clip(max=1)[self.strata]
            kept = random.permutation(np.flatnonzero(random.random(len(chance)) < chance))
            kept = self._without_repeats(kept, random) if distinct else kept
            arrays = self.train.rows[kept], self.y[kept], 1 / chance[kept]
            self._samples[size, distinct] = _Sample(*arrays, self.has_classes, self.n_columns)
        return self._samples[size, distinct]

    def _without_repeats(self, kept: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Rows of one column, or of a few kinds only, repeat by nature and all stay."""
        x, mix = self.train.x, random.random(self.train.x.shape[1])
        pieces = (x[rows] for rows in np.array_split(kept, len(kept) // GLANCE + 1))
        sums = np.concatenate([p @ mix if sparse.issparse(p) else (p * mix).sum(1) for p in pieces])
        first = np.unique(sums, return_index=True)[1]
        return kept if self.n_columns == 1 or len(first) < 50 else kept[np.sort(first)]


def _is_suspect(column: Column, block: Matrix, targets: _Targets) -> bool:
    """Most numbers are cleared at a glance: rows that are next in size have unlike targets."""
    if not isinstance(column, Quantity):
        return isinstance(column, Category | Tags | Text)
    sample = targets.sample(max(GLANCE, 8 * len(targets.counts)))
    values, labels = block[sample.rows, 0], sample.labels
    if column.marks_missing:
        missing = block[sample.rows, -1] == 1
        for is_its, wrong in _against_missing(missing, labels):
            if 2 * wrong.sum() <= min(is_its.sum(), (~is_its).sum()):
                return True
        values, labels = values[~missing], labels[~missing]
    if len(labels) < FEWEST_RANKED:
        return True
    order = values.argsort(kind="stable")
    steps = np.abs([np.diff(labels[order]), np.diff(labels)])
    in_order, by_chance = steps > 0 if sample.has_classes else steps
    ties = values[order][1:] == values[order][:-1]  # codes have no order, but each has its rows
    in_order = in_order[ties] if ties.mean() > 0.5 else in_order
    return bool(in_order.mean() <= 0.6 * by_chance.mean())


def _how(column: Column, block: Matrix, sample: _Sample) -> str | None:
    """In what way the column tells the target, if it does."""
    block, how = block[sample.rows], None
    if isinstance(column, Category):
        codes = np.rint(block @ np.arange(block.shape[1])).astype(int)
        missing = codes == (column.values.index("") if "" in column.values else -1)
        # The target of a customer or a patient may well be the same in all their rows.
        is_id = named_as_id(column.name) and len(column.values) > FEW_VALUES
        named = codes < len(column.values)  # and not pooled
        if _is_relabelled(codes, sample):
            how = "it is a copy of the target, in other words"
        elif not is_id and (
            _values_decide(codes, sample)
            or (0.5 < named.mean() < 1 and _values_decide(codes[named], sample[named]))
        ):
            how = "each of its values goes with one outcome"
    elif isinstance(column, Quantity):
        missing = column.marks_missing & (block[:, -1] == 1)
        if missing.mean() < 0.5 and not _is_empty_for_one(missing, sample):
            how = _how_by_number(column, block[~missing, 0].astype(np.float64), sample[~missing])
    else:
        missing = np.diff(block.indptr) == 0
        if sample.is_discrete and block.nnz and _words_decide(block, sample):
            how = f"a {'tag' if isinstance(column, Tags) else 'word'} in it tells the outcome"
    if how is None and _is_empty_for_one(missing, sample):
        return "it is empty for one outcome and filled for the others, or the reverse"
    return how


def _how_by_number(column: Quantity, values: np.ndarray, sample: _Sample) -> str | None:
    levels, codes = np.unique(values, return_inverse=True)
    if len(levels) < 2 or not sample.labels.any():
        return None
    if _is_relabelled(codes, sample) if sample.has_classes else _is_rescaled(values, sample):
        return "it is a copy of the target, perhaps in other units"
    if sample.is_discrete:
        wrong, cuts = _steps(codes, sample)
        is_simple = len(levels) > FEW_VALUES and 0 < len(cuts) <= 3 * sample.labels.max() + 3
        has_steps = is_simple and len(codes) >= FEWEST_CUT and sample.excuses(wrong)
        are_codes = len(levels) <= (FEW_VALUES if (levels % 1).any() else MOST_CODES)
        if has_steps and _are_strays(wrong, codes, cuts, sample):
            return "its size alone tells the outcome"
        if are_codes and not has_steps and _values_decide(codes, sample):
            return "each of its values goes with one outcome"
    # A series that grows with every step follows its dates, and gives nothing away.
    is_series = column.trend and len(set(np.sign(np.diff(values[sample.rows.argsort()]))) - {0}) < 2
    if not (sample.has_classes or is_series) and _is_monotone(codes, sample):
        return "the target rises or falls in step with it"
    return None


def _is_relabelled(codes: np.ndarray, sample: _Sample) -> bool:
    count = sample.labels.max() + 1
    if count > len(codes) / 2 or np.count_nonzero(np.bincount(codes)) != count:
        return False
    pairs = np.unique(codes * count + sample.labels)
    return len(pairs) == count and sample.has_evidence(COPY_EVIDENCE)


def _is_rescaled(values: np.ndarray, sample: _Sample) -> bool:
    match = np.corrcoef(values / abs(values).max(), sample.y / abs(sample.y).max())[0, 1]
    return abs(match) > 1 - 1e-9 and sample.has_evidence(COPY_EVIDENCE)


def _is_empty_for_one(missing: np.ndarray, sample: _Sample) -> bool:
    """Whether the gaps, or the other rows, are those of one class or of one number."""
    matches = _against_missing(missing, sample.labels)
    return any(replace(sample, y=is_its).excuses(wrong) for is_its, wrong in matches)


def _against_missing(
    missing: np.ndarray, labels: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For the gaps and for the other rows: their commonest label's rows, and where those differ."""
    if missing.any() and not missing.all():
        for side in (missing, ~missing):
            is_its = labels == np.bincount(labels[side]).argmax()
            yield is_its, side != is_its


def _values_decide(codes: np.ndarray, sample: _Sample) -> bool:
    """Whether the other rows with a row's value tell its target. Most rows must have some."""
    shared = np.bincount(codes)[codes] > 1
    if shared.mean() < 0.5:
        return False
    codes, sample = codes[shared], sample[shared]
    if sample.is_discrete:
        pairs = np.unique(codes * len(codes) + sample.labels, return_inverse=True)[1]
        alike = np.bincount(pairs, sample.weight)[pairs]
        unlike = np.bincount(codes, sample.weight)[codes] - alike
        if sample.excuses(alike - sample.weight <= unlike):
            return True
    if sample.has_classes or not sample.has_evidence(RULE_EVIDENCE) or len(codes) < FEWEST_RANKED:
        return False
    y = sample.y / abs(sample.y).max()
    others = (np.bincount(codes, y)[codes] - y) / (np.bincount(codes)[codes] - 1)
    return bool(abs(y - others).sum() < 0.01 * abs(y - np.median(y)).sum())


def _steps(codes: np.ndarray, sample: _Sample) -> tuple[np.ndarray, np.ndarray]:
    """The rows that a step function of ranked values gets wrong, and the ranks where it steps.

    A running median removes stray rows, and leaves an edge where it is.
    """
    order = codes.argsort(kind="stable")
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(sample.labels[order], 3, "reflect"), 7
    )
    smooth, sizes = np.sort(windows)[:, 3], np.bincount(codes)
    of_value = smooth[sizes.cumsum() - (sizes + 1) // 2]
    return of_value[codes] != sample.labels, np.flatnonzero(np.diff(of_value)) + 1


def _are_strays(wrong: np.ndarray, codes: np.ndarray, cuts: np.ndarray, sample: _Sample) -> bool:
    """Whether the mistakes lie anywhere. Classes that overlap make them at a cut."""
    starts = np.append(0, np.bincount(codes).cumsum())
    below, above = starts[codes[wrong], None], starts[codes[wrong] + 1, None]
    distance = np.minimum(abs(below - starts[cuts]), abs(above - starts[cuts])).min(1)
    near = distance < 2 * wrong.sum() / len(cuts) + 12
    return bool(near.sum() <= wrong.sum() / 2) or sample.excuses(wrong, of_baseline=0.005)


def _is_monotone(codes: np.ndarray, sample: _Sample) -> bool:
    """Whether the column puts the targets in order, once the worst few rows are left out."""
    counts = np.bincount(sample.labels)
    if (unusual := len(codes) - counts.max()) < FEWEST_RANKED:
        return False
    ranks = (counts.cumsum() - counts / 2)[sample.labels][codes.argsort(kind="stable")]
    for ordered in (ranks, -ranks):
        for _ in range(2):  # a stray row shifts the others, which hides a lesser one
            misplaced = abs(ordered - np.sort(ordered)).argsort(kind="stable")
            ordered = np.delete(ordered, misplaced[-round(EXCEPTIONS / 2 * unusual) :])
        if np.std(ordered - np.sort(ordered)) < 0.015 * np.std(ordered):
            return True
    return False


def _words_decide(block: Matrix, sample: _Sample) -> bool:
    """Whether a few words tell the class. Each half of the rows judges the other's choice."""
    has_word, is_odd = (block > 0).astype(np.float64), np.arange(len(sample.y)) % 2 == 1
    by_odd, by_even = (_first_word(has_word, sample.labels, half) for half in (is_odd, ~is_odd))
    return _values_decide(np.where(is_odd, 2 * by_even, 2 * by_odd + 1), sample)


def _first_word(has_word: Matrix, labels: np.ndarray, chooses: np.ndarray) -> np.ndarray:
    """Which word each row has first, or 0, of a list in which each word goes with one class."""
    codes, count = np.zeros(len(labels), dtype=int), labels.max() + 1
    for code in range(1, min(count + 8, 40)):
        left = np.flatnonzero(chooses & (codes == 0))
        if np.count_nonzero(sizes := np.bincount(labels[left])) < 2:
            break
        # By its share of each class, or any common word would pass for one of the largest class.
        entries = 1 / sizes.clip(min=8)[labels[left]], (left, labels[left])
        shares = (sparse.csr_matrix(entries, shape=(len(labels), count)).T @ has_word).tocsc()
        own, every = shares.max(0).toarray().ravel(), np.asarray(shares.sum(0)).ravel()
        word = np.argmax(own - 4 * (every - own))
        codes[(codes == 0) & (has_word[:, word].toarray().ravel() > 0)] = code
    return codes
