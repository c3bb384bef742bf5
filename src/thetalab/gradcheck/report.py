"""What a check found: as data, as plain text and as a plot."""

import math
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from thetalab.errors import UserError


class Curve(NamedTuple):
    label: str
    steps: list[float]
    errors: list[float]


def save_plot(curves: list[Curve], tolerance: float, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.set(xscale="log", yscale="log", xlabel="step ε", ylabel="relative error")
    axes.set_title("A right gradient makes a V; a wrong one levels off")
    lines = [axes.plot(curve.steps, curve.errors, marker=".")[0] for curve in curves]
    lines.append(axes.axhline(tolerance, color="grey", linestyle="--"))
    if not curves:
        axes.set(xlim=(1e-12, 1), ylim=(1e-12, 1), title="Nothing could be compared")
    labels = [*(curve.label for curve in curves), "tolerance"]
    for text in figure.legend(lines, labels, loc="outside right upper").get_texts():
        text.set_parse_math(False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot save the plot as {path}: {error}. Choose another path.") from error


@dataclass(frozen=True)
class ParameterResult:
    """One row of a report. `worst`, `claimed` and `measured` describe the largest error."""

    name: str
    shape: tuple[int, ...]
    status: str  # ok, FAILED, unresolved, unused or frozen
    probes: int = 0
    compared: int = 0
    wrong: int = 0
    kinks: int = 0
    error: float | None = None
    worst: str = ""
    claimed: float | None = None
    measured: float | None = None
    hint: str = ""
    resolution: float | None = None  # the relative uncertainty of the best-measured slope


@dataclass(frozen=True, repr=False)
class Report:
    """The outcome of a check. It is true if the check passed."""

    subject: str  # what was checked
    source: str  # where the claimed values came from
    method: str
    tolerance: float
    parameters: list[ParameterResult]
    notes: list[str] = field(default_factory=list)
    curves: list[Curve] = field(default_factory=list)
    witness: "Report | None" = None  # the same check of a hand-derived gradient

    def _rows(self) -> list[ParameterResult]:
        return self.parameters + (self.witness.parameters if self.witness is not None else [])

    @property
    def failures(self) -> list[str]:
        """The names of the parameters whose gradient is wrong."""
        return list(dict.fromkeys(row.name for row in self._rows() if row.status == "FAILED"))

    @property
    def unresolved(self) -> list[str]:
        """The names of the parameters whose slopes were all zero or too small to measure."""
        return [row.name for row in self.parameters if row.status == "unresolved"]

    @property
    def kinks(self) -> int:
        return sum(row.kinks for row in self.parameters)

    @property
    def passed(self) -> bool:
        confirmed = any(row.compared for row in self.parameters)
        return confirmed and not self.failures and (self.witness is None or self.witness.passed)

    @property
    def max_error(self) -> float:
        """The largest relative error: infinite if a value was not finite, NaN if there is none."""
        return max((row.error for row in self._rows() if row.error is not None), default=math.nan)

    def save_plot(self, path: str | PathLike[str]) -> None:
        """Draws the error against ε. The file's suffix chooses the format."""
        save_plot(self.curves, self.tolerance, Path(path))

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        lines = [self._headline(), self.method, "", *self._table()]
        remarks = [f"{row.name}: {row.hint}" for row in self.parameters if row.hint] + self.notes
        if remarks:
            lines += ["", *remarks]
        text = "\n".join(_printable(line) for line in lines)
        return text if self.witness is None else f"{text}\n\n{self.witness}"

    def _headline(self) -> str:
        error = f"largest error {self.max_error:.1e}, tolerance {self.tolerance:g}"
        if self.failures:
            return f"{self.subject} FAILED for {', '.join(self.failures)}: {error}."
        if not self.passed:
            return f"{self.subject} FAILED: nothing could be compared."
        unresolved = f" Unresolved: {', '.join(self.unresolved)}." if self.unresolved else ""
        return f"{self.subject} passed: {error}.{unresolved}"

    def _table(self) -> list[str]:
        header = ["parameter", "shape", "result", "compared", "wrong", "kinks", "error", "worst at"]
        table = [[*header, self.source, "differences"], *map(_cells, self.parameters)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]


def _cells(row: ParameterResult) -> list[str]:
    def number(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    counts = [f"{row.compared}/{row.probes}", str(row.wrong), str(row.kinks)]
    return [
        row.name,
        "x".join(map(str, row.shape)) or "scalar",
        row.status,
        *(counts if row.probes else ["", "", ""]),
        number(row.error, ".1e"),
        row.worst,
        number(row.claimed, "+.7e"),
        number(row.measured, "+.7e"),
    ]


def _printable(text: str) -> str:
    """A parameter may be named after a column of the user's data."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
