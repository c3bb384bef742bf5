"""How training wrote a column of numbers, and reading any later file on that same scale."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from thetalab.data.columns.cells import matches
from thetalab.data.columns.numerals import (
    NUMBER,
    read_figures,
    read_numbers,
    split_affixes,
    stray_error,
)
from thetalab.data.columns.units import (
    Affix,
    conversion,
    doubtful_multipliers,
    is_money,
    read_affix,
)
from thetalab.data.table import Table
from thetalab.errors import UserError, quoted

PERCENT, SAMPLE = 0.01, 10_000
_NINES = [float("9" * n + end) for n in range(2, 11) for end in ("", ".9", ".99")]
CODES = np.array([*_NINES, *(-code for code in _NINES)])
#: A code lies this many lengths of the other values' range away from it. 99 is more often real.
FAR, FAR_FOR_99 = 3, 5
#: Fewer numbers than these are names: beside one unknown word, as in 3 BHK, and beside several.
FEW_NUMBERS, FEW_MIXED = 12, 40


@dataclass
class Notation:
    #: What every value is converted to.
    unit: str = ""
    #: The commonest multiplier, which a number that is saved without it may still mean.
    scale: float = 1.0
    #: What m, Cr and the like multiply by, where the column showed that they do.
    multipliers: dict[str, float] = field(default_factory=dict)
    #: The least and the greatest size of a training value other than 0.
    sizes: list[float] = field(default_factory=list)
    #: The numbers that stand for a gap.
    codes: list[float] = field(default_factory=list)

    @classmethod
    def fit(cls, table: Table, name: str, with_codes: bool = True) -> "Notation":
        """From all rows, like the decimal mark. What it finds goes into the notes."""
        written, notation = read_figures(table, name), cls()
        values = written.values
        if written.affixes:
            notation.multipliers = doubtful_multipliers(written.affixes)
            affixes = notation._affixes(written.affixes)
            units, scales = Counter[str](), Counter[float]()
            for affix, count in zip(affixes, np.bincount(written.places), strict=False):
                if not affix.is_bare:
                    units[affix.unit] += count * bool(affix.unit)
                    scales[affix.scale] += count
            notation.unit = max(units, key=units.__getitem__, default="")
            notation.scale = max(scales, key=scales.__getitem__, default=1.0)
            is_bare = np.array([affix.is_bare for affix in affixes])[written.places]
            _refuse_stray_unit(table, name, affixes, notation.unit)
            if (is_bare & (abs(values) > 0)).any() and notation.scale != PERCENT:
                notation.scale = 1.0  # 950 beside 1.2K is 950
            values = notation._converted(table, name)
            notation.sizes = _sizes(values[~is_bare]) if notation.scale != 1 else []
            values = notation._converted(table, name)
            notation._note_reading(table, name, values, affixes)
        if with_codes and table.layout.missing != [] and (codes := missing_codes(values)):
            notation.codes, values = codes, np.where(np.isin(values, codes), np.nan, values)
            table.note(
                f"In {quoted(name)}, {', '.join(f'{code:.12g}' for code in codes)} repeats far "
                "outside the other values, so it is read as a gap. data.missing=[] keeps it."
            )
        notation.sizes = _sizes(values)
        return notation

    def measured(self, values: np.ndarray, rows: np.ndarray) -> "Notation":
        """With the sizes of the training rows alone."""
        return replace(self, sizes=_sizes(values[rows[:: 1 + len(rows) // SAMPLE]]))

    def _note_reading(
        self, table: Table, name: str, values: np.ndarray, affixes: list[Affix]
    ) -> None:
        """One cell for each way of writing that says more than a sign."""
        written, examples = read_figures(table, name), {}
        for place, row in zip(*np.unique(written.places, return_index=True), strict=True):
            has_word = any(map(str.isalpha, "".join(written.affixes[place])))
            if (has_word or not affixes[place].is_bare) and not np.isnan(values[row]):
                cell = quoted(table[name][int(row)].as_py().strip())
                examples[affixes[place]] = f"{cell} as {values[row]:.12g}"
        if examples:
            unit = f" in {self.unit}" if self.unit else ""
            shown = ", ".join([*examples.values()][:4])
            table.note(f"{quoted(name)} is read as numbers{unit}: {shown}.")

    def read(self, table: Table, name: str, decimal: str) -> np.ndarray:
        """The column on training's scale, NaN for a gap."""
        if (key := ("on scale", name, repr(self))) not in table.cache:
            read_figures(table, name, decimal)
            values = self._converted(table, name)
            table.cache[key] = (
                np.where(np.isin(values, self.codes), np.nan, values) if self.codes else values
            )
        return table.cache[key]

    def _affixes(self, pairs: list[tuple[str, str]]) -> list[Affix]:
        multipliers = self.multipliers if self.unit else doubtful_multipliers(pairs)
        return [read_affix(*pair, multipliers | self.multipliers) or Affix() for pair in pairs]

    def _converted(self, table: Table, name: str) -> np.ndarray:
        written, is_plain = read_figures(table, name), not self.unit and self.scale == 1
        if is_plain and not written.affixes:
            return written.values
        affixes = self._affixes(written.affixes) or [Affix()]
        places = written.places if written.affixes else np.zeros(len(table), dtype=int)
        factors = [self._factor(table, name, affixes, places, k) for k in range(len(affixes))]
        values = written.values * np.array(factors)[places]
        is_percent = np.array([affix.scale == PERCENT for affix in affixes])[places]
        values[is_percent] /= 100  # exact, where a product with 0.01 is not
        if is_percent.any() and self.scale != PERCENT and self.sizes:
            if self.unit:
                raise self._other_unit(table, name, int(is_percent.argmax()))
            as_points = self.sizes[1] > 1 and self._fits_better(values[is_percent], 100)
            values[is_percent] *= 100 if as_points else 1
            table.note(
                f"{quoted(name)} had no % in training, whose values suggest that 12% is "
                f"{12 if as_points else 0.12}."
            )
        is_bare = np.array([affix.is_bare for affix in affixes])[places] & (abs(values) > 0)
        is_bare &= ~np.isin(values, [*self.codes, *CODES[CODES < 0]])
        if not is_plain and is_bare.any() and self.sizes:
            scale = self.scale if self._fits_better(values[is_bare], self.scale) else 1
            values[is_bare] *= scale
            how = "as they stand" if scale == 1 else f"times {scale:g}, which fits the others"
            table.note(
                f"Numbers without a unit in {quoted(name)} are taken {how}"
                f"{f', in {self.unit}' if self.unit else ''}."
            )
        return values

    def _factor(
        self, table: Table, name: str, affixes: list[Affix], places: np.ndarray, place: int
    ) -> float:
        affix, ratio = affixes[place], 1.0
        if affix.unit and not self.unit and is_money(affix.unit):
            # A workbook keeps the currency in a cell's format, so training may not have seen it.
            if len({other.unit for other in affixes} - {""}) > 1:
                raise self._other_unit(table, name, int((places == place).argmax()))
            table.note(f"{quoted(name)} is in {affix.unit}, and had no currency in training.")
        elif affix.unit:
            if not self.unit or not (ratio := conversion(affix.unit, self.unit) or 0):
                raise self._other_unit(table, name, int((places == place).argmax()))
            if ratio != 1:
                table.note(f"Converted {affix.unit} to {self.unit} in {quoted(name)}.")
        return affix.sign * ratio * (1 if affix.scale == PERCENT else affix.scale)

    def _other_unit(self, table: Table, name: str, row: int) -> UserError:
        usual = f"is in {self.unit}" if self.unit else "had none in training"
        return table.fault(
            name,
            row,
            f"is in another unit than the column, which {usual}. Convert the cells to one unit, "
            "or train with the column's type set to category in data.types.",
        )

    def _fits_better(self, values: np.ndarray, factor: float) -> bool:
        """Whether they lie nearer to training's sizes when multiplied. Too small is less odd."""
        if not len(values := abs(values[abs(values) > 0])):
            return False
        low, high = np.log(self.sizes)
        logs = np.log(values)[:, None] + np.log([1, factor])
        plain, scaled = ((low - logs).clip(0) + 2 * (logs - high).clip(0)).mean(axis=0)
        return bool(scaled < plain)


def read_on_scale(table: Table, name: str, decimal: str, notation: Notation | None) -> np.ndarray:
    """Without a notation, a symbol is dropped and a unit refused: 12% is 12."""
    return notation.read(table, name, decimal) if notation else read_numbers(table, name, decimal)


def _refuse_stray_unit(table: Table, name: str, affixes: list[Affix], unit: str) -> None:
    """A word in a few cells of plain numbers is a slip, as in 4a, and not the column's unit."""
    written = read_figures(table, name)
    has_unit = np.array([bool(affix.unit) for affix in affixes])[written.places]
    if unit and not is_money(unit) and 2 * has_unit.sum() < (abs(written.values) > 0).sum():
        raise stray_error(table, name, table[name], has_unit)


def _sizes(values: np.ndarray) -> list[float]:
    sizes = abs(values[:: 1 + len(values) // SAMPLE])
    sizes = sizes[(sizes > 0) & (sizes < np.inf)]
    return [float(sizes.min()), float(sizes.max())] if len(sizes) else []


def missing_codes(values: np.ndarray) -> list[float]:
    """Those of −999, 9999 and the like that repeat where no other value comes near."""
    if not len(values):
        return []
    if np.isnan(ends := np.array([values.min(), values.max()])).any():
        ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    # More rows only widen the range, so a sample clears most columns.
    if not _far(ends[np.isin(ends, CODES)], _others(values[:: 1 + len(values) // SAMPLE])):
        return []
    others = _others(values)
    if len(others) < 2:
        return []
    codes, counts = np.unique(values[np.isin(values, CODES)], return_counts=True)
    are_prices = np.mean(np.floor(others) % 10 == 9) > 0.5
    return [code for code in _far(codes[counts > 1], others) if code < 0 or not are_prices]


def _others(values: np.ndarray) -> np.ndarray:
    return np.unique(values[~np.isin(values, CODES) & ~np.isnan(values)])


def _far(codes: np.ndarray, others: np.ndarray) -> list[float]:
    low, high = (float(others[0]), float(others[-1])) if len(others) else (0.0, 0.0)

    def is_far(code: float) -> bool:
        distance = (FAR if abs(code) > 100 else FAR_FOR_99) * (high - low)
        if code < 0:
            return low >= 0 or low - code > distance
        return code - high > max(distance, code / 2)

    return list(filter(is_far, codes.tolist()))


def look_like_amounts(labels: list[str], counts: np.ndarray) -> bool:
    """Whether these distinct values are numbers with units, and not names such as 5G or 3 BHK."""
    figures, pairs, places = split_affixes(pa.chunked_array([labels], pa.string()))
    is_number, present = matches(figures, NUMBER), ~matches(figures.fill_null(""), "")
    if not pairs or not is_number.any():
        return False
    numbers = figures.filter(pa.array(is_number)).unique()
    many, has_fractions = len(numbers) > FEW_NUMBERS, matches(numbers, r".*[.,]\d+").any()
    if counts[is_number].sum() < (0.9 if many else 1) * counts[present].sum():
        return False
    multipliers = doubtful_multipliers(pairs)
    written: list[tuple[str, str]] = [pairs[place] for place in np.unique(places[is_number])]
    affixes = [read_affix(*pair, multipliers) or Affix() for pair in written]
    # A letter joined to a few whole numbers is a seat, a screen or a term: 12A, 4K, 6m.
    are_letters = all(not before and re.fullmatch("[A-Zm]?", after) for before, after in written)
    if matches(numbers, r"0\d+").any() or (are_letters and not (many or has_fractions)):
        return False
    units = sorted({affix.unit for affix in affixes} - {""})
    agree = all(conversion(unit, units[0]) for unit in units)
    if all(affix.is_known for affix in affixes):
        return agree or many or bool(has_fractions)
    names = r"[A-Z]{1,2}|( [A-Z][a-z]+\.?){2,}"  # 12A, 12 Main St
    if not has_fractions and any(re.fullmatch(names, after) for _, after in written):
        return False
    if agree:
        return many or bool(has_fractions and len(numbers) > FEW_NUMBERS / 2)
    if has_fractions:
        return many and len(units) <= 8
    return len(numbers) > FEW_MIXED and len(units) <= 3
