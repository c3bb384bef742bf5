"""The table and plot of a ceiling analysis."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from thetalab.diagnostics.ceiling import Ceiling
from thetalab.report.page import Section
from thetalab.report.plots import canvas, label
from thetalab.report.tables import Grid


def ceiling_table(rows: Sequence[Ceiling], measure: str = "score") -> Grid:
    return Grid(["perfect up to", measure, "gain"], [[_name(row), *row[1:]] for row in rows])


def ceiling_plot(rows: Sequence[Ceiling], measure: str = "score") -> Figure:
    """Each stage's gain as a bar that starts where the last one ended.

    Args:
        rows: What `ceiling_analysis` returned.
        measure: The name of the score.

    Returns:
        A matplotlib figure. `thetalab.course.plots.ceilings` gives the same as a `Picture`.

    Examples:
        >>> from thetalab.diagnostics.ceiling import Ceiling
        >>> rows = [Ceiling(None, 0.7, None), Ceiling("detection", 0.9, 0.2)]
        >>> ceiling_plot(rows, "accuracy").savefig("ceilings.png")
    """
    axes = canvas(7, 0.9 + 0.4 * len(rows), xlabel=measure, ylabel="perfect up to")
    widths = [row.score if row.gain is None else row.gain for row in rows]
    starts = [row.score - width for row, width in zip(rows, widths, strict=True)]
    bars = axes.barh(range(len(rows)), widths, left=starts, color=["0.7", *["C0"] * len(rows[1:])])
    axes.bar_label(bars, [f"{widths[0]:.3f}", *(f"{gain:+.3f}" for gain in widths[1:])], padding=3)
    axes.set_yticks(range(len(rows)), [label(_name(row)) for row in rows])
    axes.use_sticky_edges = False
    axes.margins(x=0.1)
    axes.invert_yaxis()
    return axes.figure


def ceiling_section(rows: Sequence[Ceiling], measure: str) -> Section:
    text = "Each row replaces one more stage with the truth. Work on the stage that gains most."
    figures = [ceiling_plot(rows, measure)]
    return Section("Ceiling analysis", text, figures, ceiling_table(rows, measure))


def _name(row: Ceiling) -> str:
    return "no stage" if row.stage is None else row.stage
