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
    """One row of a report: a parameter or an input.

    Attributes:
        name: the parameter's name, or an input's place, such as `input 0`.
        shape: the tensor's shape.
        status: `ok`, `FAILED`, `zero`, `unresolved`, `unused` or `frozen`.
        probes: how many coordinates and directions were tried.
        compared: how many of those had a slope that was measured to 1%, or found wrong.
        wrong: how many were wrong.
        kinks: how many lay on a kink.
        error: the largest relative error.
        worst: the element or the direction with that error, such as `[2, 1]`.
        claimed: the slope under test there.
        measured: the slope by finite differences there.
        hint: a likely cause of a failure.
        resolution: the relative uncertainty of the best-measured slope.

    Example:
        >>> import torch
        >>> from thetalab.gradcheck import check_function
        >>> row = check_function(torch.sin, torch.rand(2, 3)).parameters[0]
        >>> row.name, row.shape, row.status, row.compared
        ('input 0', (2, 3), 'ok', 6)
    """

    name: str
    shape: tuple[int, ...]
    status: str
    probes: int = 0
    compared: int = 0
    wrong: int = 0
    kinks: int = 0
    error: float | None = None
    worst: str = ""
    claimed: float | None = None
    measured: float | None = None
    hint: str = ""
    resolution: float | None = None


@dataclass(frozen=True, repr=False)
class Report:
    """The outcome of a check. It prints as a table, and is true if the check passed.

    Attributes:
        subject: what was checked.
        source: where the claimed slopes came from.
        method: which coordinates were tried, and how.
        tolerance: the largest relative error that passes.
        parameters: the table's rows, one for each parameter and input.
        notes: remarks that are printed under the table.
        curves: the error at each step, which `save_plot` draws.
        witness: from `check_model`, the same check of the hand-derived gradient.
        forward_mode: the check of forward mode, if it was asked for.
        second_order: the check of second derivatives, if it was asked for.

    Example:
        >>> import torch
        >>> from thetalab.gradcheck import check_function
        >>> report = check_function(lambda a, b: a * b.detach(), torch.rand(3), torch.rand(3))
        >>> report.passed, report.failures
        (False, ['input 1'])
    """

    subject: str
    source: str
    method: str
    tolerance: float
    parameters: list[ParameterResult]
    notes: list[str] = field(default_factory=list)
    curves: list[Curve] = field(default_factory=list)
    witness: "Report | None" = None
    forward_mode: "Report | None" = None
    second_order: "Report | None" = None

    def _further(self) -> list["Report"]:
        return [r for r in (self.forward_mode, self.second_order, self.witness) if r is not None]

    def _rows(self) -> list[ParameterResult]:
        return self.parameters + [row for report in self._further() for row in report.parameters]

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
        """How many probes lay on a kink."""
        return sum(row.kinks for row in self.parameters)

    @property
    def passed(self) -> bool:
        """Whether something was confirmed and nothing failed, in every check that was made."""
        confirmed = any(row.compared or row.status == "zero" for row in self.parameters)
        return confirmed and not self.failures and all(self._further())

    @property
    def max_error(self) -> float:
        """The largest relative error: infinite if a value was not finite, NaN if there is none."""
        return max((row.error for row in self._rows() if row.error is not None), default=math.nan)

    def save_plot(self, path: str | PathLike[str]) -> None:
        """Draws the error against ε. A right gradient makes a V; a wrong one levels off.

        Args:
            path: the file to write. Its suffix chooses the format.
        """
        save_plot(self.curves, self.tolerance, Path(path))

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        lines = [self._headline(), self.method, "", *self._table()]
        remarks = [f"{row.name}: {row.hint}" for row in self.parameters if row.hint] + self.notes
        if remarks:
            lines += ["", *remarks]
        text = "\n".join(_printable(line) for line in lines)
        return "\n\n".join([text, *map(str, self._further())])

    def _headline(self) -> str:
        error = f"largest error {self.max_error:.1e}, tolerance {self.tolerance:g}"
        if self.failures:
            return f"{self.subject} FAILED for {', '.join(self.failures)}: {error}."
        if not self.passed:
            return f"{self.subject} FAILED: nothing could be compared."
        if math.isnan(self.max_error):
            return f"{self.subject} passed: every slope is zero."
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
