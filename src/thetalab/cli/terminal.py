"""What the commands print. Users' text is never read as markup."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from thetalab.report.findings import Finding
from thetalab.report.tables import Grid, printable


def say(text: str, style: str = "") -> None:
    Console(soft_wrap=True).print(Text(printable(text), style))


def show_findings(found: Iterable[Finding]) -> None:
    for text, tone in found:
        say(text, {"good": "bold green", "doubtful": "bold yellow", "bad": "bold red"}[tone])


def show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"Note: {note}", "yellow")


def show(grid: Grid) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(grid.header):
        justify = "right" if grid.is_numeric(index) else "left"
        table.add_column(Text(printable(name)), justify=justify, overflow="fold")  # type: ignore[arg-type]
    for row in grid.cells():
        table.add_row(*map(Text, row))
    console = Console()
    if not console.is_terminal:
        console.width = 200  # a pipe or a log has no edge to wrap at
    console.print(table, "")
