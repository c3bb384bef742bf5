"""A log of clicks or purchases. A pair's y is the sum of its rows' amounts, each 1 by default."""

import numpy as np

from thetalab.data.columns.numerals import read_numbers
from thetalab.data.encoder import Part, take
from thetalab.data.table import Table
from thetalab.data.wording import counted, quoted
from thetalab.errors import UserError
from thetalab.methods.collaborative.data.ids import pair_keys, read_ids

MAX_AMOUNT = 1e30  # a pair's sum stays finite in float32


def read_log(
    table: Table, ids: list[str], weight: str | None, kept: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are interactions, and their amounts. The others are counted in the notes."""
    kept = np.ones(len(table), dtype=bool) if kept is None else kept

    def leave_out(rows: np.ndarray, why: str) -> None:
        if count := int((rows & kept).sum()):
            table.note(f"Left out {counted(count, 'row')} of {table.source} {why}.")
        kept[rows] = False

    for name in ids:
        labels, codes = read_ids(table, name)
        if "" in labels:
            leave_out(codes == labels.index(""), f"with no {quoted(name)}")
    amounts = np.ones(len(table), dtype=np.float32)
    if weight:
        amounts = read_numbers(table, weight)
        if (huge := amounts > MAX_AMOUNT).any():
            raise table.fault(weight, int(huge.argmax()), f"is past the limit of {MAX_AMOUNT:g}.")
        leave_out(np.isnan(amounts), f"with no {quoted(weight)}")
        leave_out(amounts < 0, f"whose {quoted(weight)} is negative, as returns")
        amounts = amounts.clip(min=0).astype(np.float32)
        leave_out(amounts == 0, f"whose {quoted(weight)} is 0")
    if not kept.any():
        raise UserError(f"{table.source} has no interaction left. {' '.join(table.notes[-3:])}")
    rows = np.flatnonzero(kept).astype(np.int32)
    return rows, amounts[rows]


def merged(log: Part) -> Part:
    """One row for each pair, in the place of its first."""
    keys = pair_keys(*log.x.T)
    order = keys.argsort(stable=True)
    keys.sort()
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    if len(starts) == len(order):
        return log
    del keys
    sums = np.zeros(len(order), dtype=np.float32)
    sums[order[starts]] = np.add.reduceat(np.asarray(log.y)[order], starts, dtype=np.float64)
    return take(Part(log.x, sums, None, log.rows), np.flatnonzero(sums))


def without_repeats(parts: dict[str, Part], table: Table) -> tuple[dict[str, Part], list[Part]]:
    """A pair belongs to the first part that has it. What later parts add to it comes apart."""
    kept, earlier, repeats = {}, np.empty(0, dtype=np.int64), []
    for name, part in parts.items():
        keys = pair_keys(*part.x.T)
        is_repeat, earlier = np.isin(keys, earlier), np.append(earlier, keys)
        repeats.append(take(part, np.flatnonzero(is_repeat)))
        if not is_repeat.all():
            kept[name] = take(part, np.flatnonzero(~is_repeat))
    if count := sum(len(part.rows) for part in repeats):
        table.note(
            f"Left out {counted(count, 'held-out pair')} that an earlier part has too. Lists "
            "are of items that are new to the user."
        )
    return kept, repeats


def earliest(x: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For each row, the time at which its pair first occurs."""
    order = times.argsort(stable=True)
    _, first, pairs = np.unique(pair_keys(*x[order].T), return_index=True, return_inverse=True)
    found = np.empty_like(times)
    found[order] = times[order[first]][pairs]
    return found
