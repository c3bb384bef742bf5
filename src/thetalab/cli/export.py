"""thetalab export"""

from importlib.util import find_spec
from pathlib import Path

from thetalab.cli.settings import Settings, refuse_unknown
from thetalab.cli.terminal import say, show
from thetalab.errors import UserError
from thetalab.files import writing
from thetalab.report.tables import Grid
from thetalab.runs import load
from thetalab.runs.folder import check_output

MOST_SHOWN = 20


def main(settings: Settings) -> None:
    refuse_unknown(settings, ("run", "out"))
    path, folder = Path(str(settings["out"])).expanduser(), str(settings["run"])
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise UserError(f"Cannot export to {path}. Give out a file name that ends in .onnx.")
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise UserError("Exporting needs the onnx extra. In a clone: pip install '.[onnx]'")
    check_output(path, folder)
    run = load(folder, "cpu")

    from onnx import helper

    from thetalab.export import check, to_onnx

    check(run, model := to_onnx(run))
    path.parent.mkdir(parents=True, exist_ok=True)
    with writing(path) as file:
        file.write(model.SerializeToString())

    for role, values in (("input", model.graph.input), ("output", model.graph.output)):
        types = (helper.tensor_dtype_to_np_dtype(v.type.tensor_type.elem_type) for v in values)
        rows = [
            [v.name, "string" if t.kind == "O" else t.name]
            for v, t in zip(values, types, strict=True)
        ]
        more = [[f"… and {len(rows) - MOST_SHOWN:,} more", ""]] * (len(rows) > MOST_SHOWN)
        show(Grid([role, "type"], rows[:MOST_SHOWN] + more))
    say(f"Wrote {path}, which agrees with predict on generated rows.")
