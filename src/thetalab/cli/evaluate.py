"""thetalab evaluate"""

from pathlib import Path

from thetalab.cli.predict import open_run_for_data
from thetalab.cli.settings import Settings
from thetalab.cli.terminal import show, show_notes
from thetalab.data.stream import labelled_pieces
from thetalab.errors import UserError, quoted
from thetalab.report.tables import Grid
from thetalab.runs.folder import write_json


def main(settings: Settings) -> None:
    run, options = open_run_for_data(settings)
    path = None if settings["out"] is None else Path(settings["out"]).expanduser()
    if path is not None and path.suffix.lower() != ".json":
        raise UserError(f"Metrics are saved as JSON. Give out a .json name, not {path}.")
    if path and options.path and path.exists() and path.samefile(Path(options.path).expanduser()):
        raise UserError(f"{path} is the input, which is never overwritten. Choose another out.")
    if options.stream:
        notes: list[str] = []
        parts = (part for part, *_ in labelled_pieces(options, run.pipeline.encoder, notes))
        metrics = run.task.streamed_metrics(run.pipeline, parts)
    else:
        table = run.task.read(options, run.pipeline.encoder)
        metrics, notes = run.evaluate(table), table.notes
    encoder = run.pipeline.encoder
    if run.task.takes_threshold and encoder.classes and len(encoder.classes) == 2:
        notes.append(f"The positive class is {quoted(encoder.classes[encoder.positive])}.")
    show(Grid(["metric", "value"], list(metrics.items())))
    show_notes(notes)
    if path is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, metrics)
