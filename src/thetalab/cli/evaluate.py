"""thetalab evaluate"""

from pathlib import Path

from thetalab.cli.predict import open_run_and_data
from thetalab.cli.settings import Settings
from thetalab.cli.terminal import show, show_notes
from thetalab.data import check_not_input
from thetalab.errors import UserError
from thetalab.report.tables import Grid
from thetalab.runs.folder import write_json


def main(settings: Settings) -> None:
    run, options, table = open_run_and_data(settings)
    metrics = run.evaluate(table)
    show(Grid(["metric", "value"], list(metrics.items())))
    show_notes(table.notes)
    if settings["out"] is not None:
        path = Path(settings["out"]).expanduser()
        check_not_input(path, table, options)
        if path.suffix.lower() != ".json":
            raise UserError(f"Metrics are saved as JSON. Give out a .json name, not {path}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, metrics)
