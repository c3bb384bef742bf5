"""The `data.*` options in one form, and the sizes past which input is refused."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from thetalab.errors import UserError

MAX_COLUMNS = 100_000
MAX_ONE_HOT_WIDTH = 100_000
MAX_SPARSE_WIDTH = 20_000_000
MAX_IMAGE_PIXELS = 150_000_000
MAX_IMAGE_SIDE = 1024


@dataclass
class DataOptions:
    """What to read and how: the `data.*` options of the commands.

    Those that only a method or an application reads are checked by its source.py.

    Args:
        name: A named set, such as "digits".
        path: A file or folder, which takes the place of the named set.
        target: The column to predict.
        target_transform: "log" learns a skewed positive number by its logarithm.
        positive: Of two classes, the one that metrics are about.
        test_path: A ready-made test file.
        dir: Where named sets and course files lie.
        split: The shares of training, validation and test rows.
        features: The only columns to learn from.
        drop: Columns not to learn from.
        types: A type by column, such as `{"zip": "category"}`.
        derived: A formula by new column, such as `{"area": "length*width"}`.
        weight: A column of row weights.
        class_weight: A factor for each class, or "balanced".
        group: Rows that share a value of this column stay in one part.
        time: Train on the earliest rows by this column, and test on the latest.
        ids: Columns that are copied into predictions, and not learned from.
        user: For recommendations, the column of user ids.
        item: The column of item ids.
        titles: A file of item ids and titles.
        item_features: A file of item ids and features.
        encoding: That of a text file.
        separator: What stands between its cells.
        header: Whether there is a row of names, or its number.
        ignore_rows: Row numbers and ranges, such as `["2", "10-12"]`.
        missing: Your own marks for a missing value.
        decimal: "point" or "comma".
        day_first: Whether 01/02/2024 is in February.
        sheet: A sheet's name or number.
        image_size: A side in pixels, or the height and width.
        max_megabytes: The most that a file may unpack to.
        stream: Whether to read a piece at a time, for data larger than memory.
        messages: Reads mail or text as "ngrams" or "words".
        stem: The language by which words are stemmed, or False.
        fold_case: Whether capitals count as small letters.
        max_terms: The most terms of a text column. Without it, they may share features.

    Examples:
        >>> DataOptions(path="houses.csv", target="price", drop="street").drop
        ['street']
    """

    name: str | None = "digits"
    path: str | None = None
    target: str | None = None
    target_transform: Literal["log"] | None = None
    positive: str | None = None
    test_path: str | None = None
    dir: str | None = None
    split: list[float] = field(default_factory=lambda: [0.6, 0.2, 0.2])
    features: list[str] = field(default_factory=list)
    drop: list[str] = field(default_factory=list)
    types: dict[str, str] = field(default_factory=dict)
    derived: dict[str, str] = field(default_factory=dict)
    weight: str | None = None
    class_weight: str | dict[str, float] | None = None
    group: str | None = None
    time: str | None = None
    ids: list[str] = field(default_factory=list)
    user: str | None = None
    item: str | None = None
    titles: str | None = None
    item_features: str | None = None
    encoding: str | None = None
    separator: str | None = None
    header: bool | int | None = None
    ignore_rows: list[str] = field(default_factory=list)
    missing: list[str] | None = None
    decimal: str | None = None
    day_first: bool | None = None
    sheet: str | None = None
    image_size: list[int] = field(default_factory=list)
    max_megabytes: float = 2048
    stream: bool = False
    messages: str | None = None
    stem: str | bool | None = "english"
    fold_case: bool = True
    max_terms: int | None = None

    def __post_init__(self) -> None:
        texts = "name path target positive test_path dir weight group time encoding separator sheet"
        for key in [*texts.split(), "user", "item", "titles", "item_features"]:
            if getattr(self, key) is not None:
                setattr(self, key, str(getattr(self, key)))
        for key in ("features", "drop", "ids", "ignore_rows"):
            setattr(self, key, [str(item) for item in _listed(getattr(self, key))])
        if self.missing is not None:
            marks = (str(mark).strip() for mark in _listed(self.missing) if mark is not None)
            self.missing = [re.sub(r"^(-?\d+)\.0$", r"\1", mark) for mark in marks if mark]
        self.types = _pairs("types", self.types)
        self.derived = _pairs("derived", self.derived)
        self.split = _shares(self.split)
        self.class_weight = _class_weight(self.class_weight)
        self.image_size = _listed(self.image_size)
        self.decimal = {"point": ".", "comma": ","}.get(str(self.decimal), self.decimal)
        self._check()

    def _check(self) -> None:
        sizes = self.image_size
        expected = {
            "decimal": (self.decimal in (None, ".", ","), "point or comma"),
            "target_transform": (self.target_transform in (None, "log"), "log or null"),
            "stream": (self.stream in (True, False), "true or false"),
            "day_first": (self.day_first in (None, True, False), "true or false"),
            "header": (
                self.header is None or (isinstance(self.header, int) and self.header >= 0),
                "true, false or the number of the row that holds the names",
            ),
            "ignore_rows": (
                all(re.fullmatch(r"\d{1,12}(-\d{1,12})?", rows) for rows in self.ignore_rows),
                "row numbers or ranges, such as [2,10-12]",
            ),
            "image_size": (
                len(sizes) <= 2 and all(isinstance(size, int) and size > 0 for size in sizes),
                "a side in pixels, or [height,width]",
            ),
            "max_megabytes": (
                isinstance(self.max_megabytes, int | float) and self.max_megabytes > 0,
                "a positive number",
            ),
            "max_terms": (
                self.max_terms is None or (type(self.max_terms) is int and self.max_terms > 0),
                "a whole number above 0",
            ),
            "separator": (self.separator != "", "a character, or comma, semicolon, tab or space"),
        }
        self.require(expected)
        if self.group and self.time:
            raise UserError("Split by data.group or by data.time, not by both.")

    def require(self, forms: Mapping[str, tuple[bool, str]]) -> None:
        """By option, whether its value is valid, and the form that it must have."""
        for key, (valid, form) in forms.items():
            if not valid:
                raise UserError(f"data.{key} must be {form}, not {getattr(self, key)!r}.")

    def ignored_ranges(self) -> list[range]:
        """The row numbers in `ignore_rows`."""
        bounds = [rows.split("-") for rows in self.ignore_rows]
        return [range(int(ends[0]), int(ends[-1]) + 1) for ends in bounds]


def _listed(value: object) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _pairs(key: str, value: object) -> dict[str, str]:
    """A mapping, or a list of `name:value` for names that Hydra does not accept as keys."""
    if isinstance(value, Mapping):
        return {str(name): str(item) for name, item in value.items()}
    pairs = {}
    for item in _listed(value):
        pattern = r"(.+?)[:=](.+)" if key == "derived" else r"(.+)[:=](.+)"
        if not (match := re.fullmatch(pattern, str(item))):
            raise UserError(f"data.{key} takes entries of the form name:value, not {item!r}.")
        pairs[match[1].strip()] = match[2].strip()
    return pairs


def _shares(value: object) -> list[float]:
    shares = _listed(value)
    if len(shares) == 3 and all(isinstance(s, int | float) and s >= 0 for s in shares):
        total = sum(shares)
        if shares[0] > 0 and (abs(total - 1) < 0.011 or abs(total - 100) < 1e-6):
            return [share / total for share in shares]
    raise UserError(
        "data.split must be the training, validation and test shares, adding up to 1, "
        f"such as [0.6,0.2,0.2] or [1,0,0], not {value!r}."
    )


def _class_weight(value: object) -> str | dict[str, float] | None:
    if value is None or value == "balanced":
        return None if value is None else "balanced"
    try:
        weights = {label: float(weight) for label, weight in _pairs("class_weight", value).items()}
        if all(0 <= weight < float("inf") for weight in weights.values()):
            return weights or None
    except ValueError:
        pass
    raise UserError(
        "data.class_weight must be balanced, or a weight of 0 or more for each class, "
        f"such as [spam:5,ham:1], not {value!r}."
    )


def check_unpacked(source: object, size: float, options: DataOptions) -> None:
    """Refuse a file whose contents would take more than `data.max_megabytes` bytes."""
    if size > options.max_megabytes * 2**20:
        raise UserError(
            f"{source} unpacks to more than the limit of {options.max_megabytes:,g} MB. "
            "Raise data.max_megabytes or, for CSV and Parquet, give data.stream=true."
        )


def check_columns(source: object, count: int) -> None:
    if count > MAX_COLUMNS:
        raise UserError(
            f"{source} has {count:,} columns; the limit is {MAX_COLUMNS:,}. "
            "Save data this wide in LIBSVM format."
        )
