"""The column to predict, a number or a class, and the weights of rows and of classes."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from thetalab.data.columns.categories import case_matters, label_positions, merge_spellings
from thetalab.data.columns.cells import ALWAYS_MISSING, MISSING_MARKS, is_text, read_labels
from thetalab.data.columns.infer import infer
from thetalab.data.columns.notation import Notation, read_on_scale
from thetalab.data.columns.numbers import BOOLEAN_WORDS, TRUTH, Mark, mark_of, read_booleans
from thetalab.data.columns.numerals import plain_numbers, read_figures, read_numbers
from thetalab.data.table import Table, fold
from thetalab.errors import UserError, counted, listing, quoted, unknown

TargetKind = Literal["number", "class", "auto", "optional"]
Label = str | int | float | bool
USUAL_NAMES = {"target", "label", "class", "y", "outcome"}
FEW_CLASSES, MAX_CLASSES = 20, 1000
LARGEST = 1e150
MEANS_YES = {"1", "+1", "true", "yes", "spam", "是"}
#: A flag is written only where it holds, so every gap in it means no.
FLAG_TRUTH = TRUTH | dict.fromkeys("x✓✔√", 1.0) | dict.fromkeys(MISSING_MARKS, 0.0)
#: As data.positive, the class that sorts last.
LAST = "(last)"


def choose_target(table: Table, named: str | None, kind: TargetKind) -> str | None:
    """The name of the target column. Any choice made for the user goes into the notes."""
    if named is not None:
        return table.resolve(named, "target")
    if table.target or kind == "optional":
        return table.target
    if table.by_position or table.matrix is not None:
        raise UserError(
            f"{table.source} has no labels to learn. Arrays need a y beside X, and images need "
            "one folder for each class."
        )
    usual = [name for name in table.columns if fold(name) in USUAL_NAMES]
    if not table.layout.has_header:
        name = list(table.columns)[-1]
    elif len(usual) == 1:
        name = usual[0]
    else:
        raise UserError(
            f"Say which column of {table.source} to predict with data.target=NAME. "
            f"Its columns are {listing(table.columns, 30)}."
        )
    table.note(f"Column {quoted(name)} is taken as the target; data.target chooses another.")
    return name


def _yes_beside_missing(table: Table, name: str, written: str) -> Literal["flag", "label"] | None:
    """How to read a target that would have one class without its gaps, if that class is yes."""
    if written == "number" and (abs(read_figures(table, name).values - 1) > 0).any():
        return None  # spares writing a long column of numbers as text
    words = {label.casefold() for label in read_labels(table, name)[0]}
    if not words & MISSING_MARKS or any(
        FLAG_TRUTH.get(word) != 1 for word in words - MISSING_MARKS
    ):
        return None
    # Beside an answer such as none, an empty cell is a row that nobody has labelled.
    has_both = (
        words & ALWAYS_MISSING and words & (MISSING_MARKS - ALWAYS_MISSING) and written != "number"
    )
    return "label" if has_both else "flag"


def _names_classes(table: Table, name: str) -> bool:
    """A few values with a unit, such as 36 months and 60 months, are classes under those names."""
    if plain_numbers(table, name) is not None or len(read_labels(table, name)[0]) > FEW_CLASSES:
        return False
    labels, affixes = read_labels(table, name)[0], read_figures(table, name).affixes
    return len(labels) <= len(table) / 2 and any(map(str.isalpha, "".join(map("".join, affixes))))


@dataclass
class Target:
    name: str
    cells: Literal["number", "boolean", "flag", "label"]  # how the column is written
    decimal: Mark
    exact: bool
    classes: list[Label] | None
    positive: int = 1  # of two classes, the one that metrics and thresholds are about
    notation: Notation | None = None

    @classmethod
    def judge(cls, table: Table, name: str, kind: TargetKind, declared: str | None) -> "Target":
        """How to read the column, with the classes of all its rows. See `fitted`."""
        written = declared or infer(table, name, np.arange(len(table)), keep=True)
        written = "number" if written == "duration" else written
        if (
            written == "number"
            and not declared
            and kind != "number"
            and _names_classes(table, name)
        ):
            written = "category"
        if written == "empty":
            raise UserError(f"{table.source} has no value in the target column {quoted(name)}.")
        if not declared and (cells := _yes_beside_missing(table, name, written)):
            target = cls(name, cells if kind != "number" else "flag", ".", False, None)
            if target.cells == "flag":
                table.note(f"The target {quoted(name)} only ever says yes, so a gap in it is a no.")
        elif written == "boolean":
            target = cls(name, "boolean", ".", False, None)
        elif written == "number" or kind == "number":
            if written != "number" and not any(map(str.isdigit, read_labels(table, name)[0])):
                raise UserError(
                    f"The target {quoted(name)} of {table.source} holds labels, such as "
                    f"{listing(read_labels(table, name)[0][:3])}, and this model predicts a "
                    "number. Use model=logistic, or choose another data.target."
                    + " The type number in data.types keeps its codes."
                    * (name in table.codebooks)
                )
            target = cls(name, "number", mark_of(table, name), False, None)
            target.notation = Notation.fit(table, name, with_codes=False)  # 99 may be a class
        else:
            target = cls(name, "label", ".", written == "label", None)
        is_number = kind == "number" or (kind == "auto" and declared == "number")
        if is_number or (target.cells == "number" and not target._has_classes(table, kind)):
            if target.notation:
                target.notation = Notation.fit(table, name)
            if kind != "optional":
                target._check_size(table)
            return target
        target = target.fitted(table, np.flatnonzero(target.present(table)), classify=True)
        count = len(target.classes or [])
        if target.cells == "label" and not declared and count > max(FEW_CLASSES, len(table) / 2):
            raise UserError(
                f"The target {quoted(name)} has {count:,} different values in {len(table):,} rows "
                f"of {table.source}, so they are hardly classes. Choose another data.target, or "
                "set its type to category in data.types."
            )
        return target

    def _check_size(self, table: Table) -> None:
        """Unlike a feature, the target keeps its unit: J and the metrics square it."""
        sizes = np.nan_to_num(abs(self._numbers(table)))
        if (size := sizes.max()) and not 1 / LARGEST <= size <= LARGEST:
            problem = f"is the largest target, and too {'large' if size > 1 else 'small'} for "
            problem += f"errors to be squared. Bring it within {1 / LARGEST:g} to {LARGEST:g}."
            raise table.fault(self.name, int(sizes.argmax()), problem)

    def _has_classes(self, table: Table, kind: TargetKind) -> bool:
        """Whether a column of numbers stands for classes."""
        if self.name in table.categorical:
            return True
        values = self._numbers(table)[self.present(table)]
        levels = np.unique(values)
        most = min(MAX_CLASSES, max(len(values) / 10, min(FEW_CLASSES, len(values) / 2), 5))
        discrete = len(levels) <= 2 or (len(levels) <= most and not (levels % 1).any())
        if kind == "auto":
            discrete &= len(levels) <= FEW_CLASSES or table.matrix is not None
            if discrete and len(levels) > 2 and table.target is None:
                table.note(
                    f"The {len(levels)} values of {quoted(self.name)} are taken as classes. "
                    "Set its type to number in data.types to predict a quantity."
                )
        elif not discrete and kind != "optional":
            raise UserError(
                f"The target {quoted(self.name)} is continuous ({len(levels):,} different numbers "
                f"in {len(values):,} rows), and this model needs classes. Use model=linear to "
                "predict a number, or set the target's type to category in data.types."
            )
        return discrete

    @property
    def _truth(self) -> dict[str, float] | None:
        """The words for no and yes, if it is written in those."""
        return {"boolean": TRUTH, "flag": FLAG_TRUTH}.get(self.cells)

    def _numbers(self, table: Table) -> np.ndarray:
        if self._truth:
            return read_booleans(table, self.name, self._truth)
        return read_on_scale(table, self.name, self.decimal, self.notation)

    def _labels(self, table: Table) -> tuple[list[str], np.ndarray]:
        labels, codes = read_labels(table, self.name)
        digits = all(label.isdigit() or label.casefold() in MISSING_MARKS for label in labels)
        marks = MISSING_MARKS if digits and any(map(str.isdigit, labels)) else ALWAYS_MISSING
        if any(label.isdigit() and label[0] == "0" != label for label in labels):
            marks = ALWAYS_MISSING  # 007 is a code, and NA may be another
        if all(len(label) <= 1 for label in labels) and len(labels) > FEW_CLASSES:
            marks = frozenset()  # an alphabet, in which ? is a character
        return ["" if label.casefold() in marks else label for label in labels], codes

    def present(self, table: Table) -> np.ndarray:
        """Which rows have a target."""
        if self.cells != "label":
            return ~np.isnan(self._numbers(table))
        labels, codes = self._labels(table)
        return np.array([label != "" for label in labels])[codes]

    def fitted(self, table: Table, rows: np.ndarray, classify: bool = False) -> "Target":
        """The same target, knowing only the classes of these rows."""
        notation = self.notation and self.notation.measured(self._numbers(table), rows)
        if self.classes is None and not classify:
            return replace(self, notation=notation)
        classes: list[Label]
        exact = self.exact
        if self.cells == "number":
            levels = np.unique(self._numbers(table)[rows]).tolist()
            classes = [int(level) if level.is_integer() else level for level in levels]
        elif self._truth:
            classes = self._boolean_classes(table, rows)
        else:
            labels, codes = self._labels(table)
            counts = np.bincount(codes[rows], minlength=len(labels))
            exact = exact or case_matters(labels, counts, slips=0)
            classes = list(merge_spellings(table, self.name, labels, counts, exact))
            if "NA" in classes:
                table.note("'NA' is taken as a class; empty those cells if they are gaps.")
        return replace(self, exact=exact, classes=classes, positive=1, notation=notation)

    def _boolean_classes(self, table: Table, rows: np.ndarray) -> list[Label]:
        """No, then yes, in the file's own words."""
        labels, codes = read_labels(table, self.name)
        truth = self._numbers(table)[rows]
        classes: list[Label] = []
        for value in np.unique(truth):
            counts = np.bincount(codes[rows][truth == value], minlength=len(labels))
            seen = merge_spellings(table, self.name, labels, counts, exact=False)
            classes.append(max(seen, key=seen.__getitem__, default=""))
        if self.cells == "flag" and classes[-1] == "1":
            return [int(value) for value in np.unique(truth)]
        if not is_text(table[self.name]):
            return [bool(value) for value in np.unique(truth)]
        no = next((no for no, yes in BOOLEAN_WORDS if yes == fold(str(classes[-1]))), "no")
        return [word or no for word in classes]

    def with_positive(self, counts: np.ndarray, named: str | None) -> "Target":
        """Of two classes, the one named, or else the one that means yes, or else the rarer.

        `counts` holds each class's rows in all parts, so that no split changes the choice.
        """
        classes = self.classes or []
        if len(classes) != 2:
            if named is not None:
                raise UserError(
                    f"data.positive is for a target with two classes, and {quoted(self.name)} "
                    f"holds {self.detail()}. Leave it out."
                )
            return self
        yes = [k for k, label in enumerate(classes) if fold(str(label)) in MEANS_YES]
        if named == LAST or (named is None and self._truth):
            positive = 1
        elif named is None:
            positive = yes[0] if len(yes) == 1 else int(counts[1] <= counts[0])
        elif (positive := int(self.positions([named], np.arange(1))[0])) < 0:
            raise unknown("class in data.positive", named, map(str, classes))
        return replace(self, positive=positive)

    def encode(self, table: Table) -> np.ndarray:
        """Numbers, or indices into `classes` with -1 for any other label."""
        if self.classes is None:
            return self._numbers(table)
        if self.cells == "number":
            levels, codes = np.unique(self._numbers(table), return_inverse=True)
            index = {label: position for position, label in enumerate(self.classes)}
            return np.array([index.get(level, -1) for level in levels.tolist()])[codes]
        return self.positions(*self._labels(table), typed=not is_text(table[self.name]))

    def positions(self, labels: list[str], codes: np.ndarray, typed: bool = False) -> np.ndarray:
        known = [str(label) for label in self.classes or []]
        if truth := self._truth:
            known, labels = ([str(truth.get(fold(x), x)) for x in xs] for xs in (known, labels))
        return label_positions(labels, known, self.exact, typed)[codes]

    def detail(self) -> str:
        if self.classes is None:
            return "a number"
        return f"{len(self.classes):,} classes: {listing(self.classes, 4)}"


def rows_with_target(table: Table, target: Target) -> np.ndarray:
    """The positions of the rows that have a target. The others are counted in the notes."""
    rows = np.flatnonzero(target.present(table))
    if not len(rows):
        raise UserError(f"{table.source} has no value in the target column {quoted(target.name)}.")
    if missing := len(table) - len(rows):
        table.note(
            f"Left out {counted(missing, 'row')} of {table.source} with no {quoted(target.name)}."
        )
    return rows


def read_weights(table: Table, name: str) -> np.ndarray:
    weights = read_numbers(table, name)
    if (invalid := ~(weights >= 0)).any():
        raise table.fault(name, int(invalid.argmax()), "is not a weight, which must be 0 or more.")
    return weights


def weights_of_classes(
    y: np.ndarray | None,
    weight: np.ndarray | None,
    target: Target | None,
    option: str | dict[str, float],
) -> np.ndarray:
    """What data.class_weight gives each class. Balanced classes have equal total weight."""
    if y is None or target is None or target.classes is None:
        raise UserError("data.class_weight needs a target with classes. Use data.weight for rows.")
    factors = np.ones(len(target.classes))
    if isinstance(option, str):
        totals = np.bincount(y, weight, minlength=len(factors))
        np.divide(totals.mean(), totals, out=factors, where=totals > 0)
    else:
        positions = target.positions(list(option), np.arange(len(option)))
        if (positions < 0).any():
            raise UserError(
                f"data.class_weight names {quoted(list(option)[positions.argmin()])}, "
                f"but the classes are {listing(target.classes, 30)}."
            )
        factors[positions] = list(option.values())
    return factors
