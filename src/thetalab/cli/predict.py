"""thetalab predict"""

from collections.abc import Iterator
from typing import Any

from thetalab.cli.settings import Settings, options_from, refuse_unknown
from thetalab.cli.terminal import say, show_notes
from thetalab.data import DataOptions, Table
from thetalab.data.columns.base import UnusualCells
from thetalab.data.output import write_pieces
from thetalab.data.readers.pieces import read_pieces
from thetalab.data.stream import collect_notes
from thetalab.errors import UserError, counted
from thetalab.runs import Run, load
from thetalab.runs.folder import check_output
from thetalab.tasks.classification import decision_rule


def main(settings: Settings) -> None:
    interval, wanted = settings.pop("interval"), settings.pop("reasons")
    run, options = open_run_for_data(settings)
    reasons = run.explainer(wanted)
    if interval is not None:
        run.held_out_errors().radius(interval)  # a refusal comes before the file is read
    encoder, notes, unusual_cells = run.pipeline.encoder, list[str](), UnusualCells()

    def pieces() -> Iterator[tuple[dict[str, Any], Table]]:
        tables = (
            read_pieces(options, encoder) if options.stream else [run.task.read(options, encoder)]
        )
        for table in tables:
            yield run.counted_outputs(table, unusual_cells, interval, reasons), table
            collect_notes(notes, table)

    count = write_pieces(settings["out"], pieces(), options)
    show_notes([*notes, *unusual_cells.notes()])
    if interval is not None:
        show_notes([run.held_out_errors().promise(interval)])
    say(f"Wrote {counted(count, 'row')} to {settings['out']}")


def open_run_for_data(settings: Settings) -> tuple[Run, DataOptions]:
    refuse_unknown(settings, ("run", "data", "out", "threshold", "device"))
    options = options_from(settings, "data", DataOptions)
    if options.path is None and options.name is None:
        raise UserError("Give data.path=FILE, or a named set such as data=digits.")
    if settings["out"] is not None:
        check_output(str(settings["out"]), str(settings["run"]))
    run = load(str(settings["run"]), settings["device"]).with_threshold(settings["threshold"])
    if settings["threshold"] is not None:
        show_notes([decision_rule(run.pipeline)])
    return run, options
