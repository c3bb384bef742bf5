"""The `thetalab` command. Only this package sees Hydra's configs."""

import gc
import io
import sys

COMMANDS = {
    "train": "Fit a model, write a run folder and print its metrics",
    "predict": "Write one prediction for each row of a file",
    "evaluate": "Score a run on labelled data",
    "export": "Write a run as one ONNX file, which runs without torch",
    "gradcheck": "Check a model's gradient against finite differences",
    "diagnose": "Judge bias and variance, and rank what to try next",
    "select": "Choose the best of a grid, as in model.l2=0.1,1,10, and save it as a run",
    "descent": "Plot the cost under several optimizers or learning rates",
    "recommend": "List a user's best unseen items, or an item's nearest ones",
    "online": "Learn from rows as they arrive on standard input",
    "ocr": "Read the words in photographs, with a run of experiment=ocr",
}

_HELP = """\
The methods of Andrew Ng's Machine Learning course, as PyTorch modules.

Usage: thetalab COMMAND [key=value ...]

{commands}

Examples:
  thetalab train
  thetalab train model=linear data.path=houses.csv data.target=price
  thetalab diagnose model=linear data.path=houses.csv data.target=price
  thetalab predict run=runs/NAME data.path=new.csv out=predictions.csv

`thetalab COMMAND --help` lists a command's options."""


def escape_unprintable() -> None:
    """Output that is redirected on Windows has no ε. It is written as \\u03b5 there."""
    for stream in (sys.stdout, sys.__stdout__):
        if isinstance(stream, io.TextIOWrapper) and stream.errors in ("strict", "surrogateescape"):
            stream.reconfigure(errors="backslashreplace")


def main() -> None:
    command, *arguments = sys.argv[1:] or ["--help"]
    if command in ("-h", "--help", "help"):
        lines = "\n".join(f"  {name:<11}{purpose}" for name, purpose in COMMANDS.items())
        print(_HELP.format(commands=lines))
    elif command == "--version":
        from importlib.metadata import version

        print("thetalab", version("thetalab"))
    else:
        from thetalab.cli.launch import launch

        # Importing torch and Lightning would set off a second of full collections, in vain.
        gc.set_threshold(*gc.get_threshold()[:2], 100)
        status = launch(command, arguments)
        gc.freeze()  # or Python spends most of a second collecting torch's objects as it exits
        sys.exit(status)
