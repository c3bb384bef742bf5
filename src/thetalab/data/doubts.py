"""Columns that cannot be read as they seem: one message for them all, with what settles them."""

import shlex
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from thetalab.data.options import DataOptions
from thetalab.data.table import Table
from thetalab.errors import UserError, listing, written

T = TypeVar("T")
#: Options on how a whole file is written, which a Table carries: a value to try, and both in words.
CONVENTIONS: dict[str, tuple[Any, str, str]] = {
    "day_first": (True, "true", "false"),
    "decimal": (".", "point", "comma"),
}
MOST_EXPLAINED = 20


def for_each_column(
    read: Callable[[Table, str], T], table: Table, names: Iterable[str], options: DataOptions
) -> dict[str, T]:
    """What `read` gives for each column. No error is raised before all have been tried."""
    results, errors = _attempt(read, table, names := list(names))
    if len(errors) == 1:
        raise next(iter(errors.values()))
    if errors:
        lines = [f"  {error}" for error in list(errors.values())[:MOST_EXPLAINED]]
        head = f"{len(errors):,} columns are doubtful: {listing(errors, len(errors))}."
        raise UserError("\n".join([head, *lines, _remedy(read, table, names, errors, options)]))
    return results


def _attempt(
    read: Callable[[Table, str], T], table: Table, names: list[str]
) -> tuple[dict[str, T], dict[str, UserError]]:
    results, errors = {}, {}
    for name in names:
        try:
            results[name] = read(table, name)
        except UserError as error:
            errors[name] = error
    return results, errors


def _remedy(
    read: Callable[[Table, str], object],
    table: Table,
    names: list[str],
    errors: dict[str, UserError],
    options: DataOptions,
) -> str:
    """A convention that helps some columns and harms none. Any other can be a category."""
    overrides, remarks = [], []
    for key, (value, word, other) in CONVENTIONS.items():
        if getattr(table, key) is None and any(f"data.{key}" in str(e) for e in errors.values()):
            trial = replace(table, notes=[], **{key: value})
            if (left := _attempt(read, trial, names)[1]).keys() < errors.keys():
                table, errors = trial, left
                overrides.append(f"data.{key}={word}")
                remarks.append(f"check whether data.{key} should be {other}")
    if errors:
        types = {table.resolve(name): kind for name, kind in options.types.items()}
        types |= dict.fromkeys(errors, "category")
        listed = f"data.types={written([f'{name}:{kind}' for name, kind in types.items()])}"
        # Hydra cannot put a list in the place of a mapping, so earlier types are taken out first.
        overrides[:0] = ["~data.types", f"+{listed}"] if options.types else [listed]
        remarks.insert(0, f"it reads {listing(errors, 3)} as categories")
    return f"This settles them all ({'; '.join(remarks)}):\n  {shlex.join(overrides)}"
