"""thetalab predict"""

from thetalab.cli.settings import Settings, options_from, refuse_unknown
from thetalab.cli.terminal import say, show_notes
from thetalab.data import DataOptions, Table, write_predictions
from thetalab.data.wording import counted
from thetalab.errors import UserError
from thetalab.runs import Run, load
from thetalab.runs.folder import check_outside_run


def main(settings: Settings) -> None:
    run, options, table = open_run_and_data(settings)
    columns = run.outputs(table)
    write_predictions(settings["out"], columns, table, options)
    show_notes(table.notes)
    say(f"Wrote {counted(len(table), 'row')} to {settings['out']}")


def open_run_and_data(settings: Settings) -> tuple[Run, DataOptions, Table]:
    refuse_unknown(settings, ("run", "data", "out", "device"))
    options = options_from(settings, "data", DataOptions)
    if options.path is None and options.name is None:
        raise UserError("Give data.path=FILE, or a named set such as data=digits.")
    if settings["out"] is not None:
        check_outside_run(settings["out"])
    run = load(str(settings["run"]), settings["device"])
    return run, options, run.task.read(options, run.pipeline.encoder)
