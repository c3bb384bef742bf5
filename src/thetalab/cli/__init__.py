"""The `thetalab` command. Only this package sees Hydra's configs."""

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
    "compare": "Rank runs that already exist, and show how their options differ",
    "descent": "Plot the cost under several optimizers or learning rates",
    "recommend": "List a user's best unseen items, or an item's nearest ones",
    "online": "Learn from rows as they arrive on standard input",
    "ocr": "Read the words in photographs, with a run of experiment=ocr",
}


def escape_unprintable() -> None:
    """Output that is redirected on Windows has no ε. It is written as \\u03b5 there."""
    for stream in (sys.stdout, sys.__stdout__):
        if isinstance(stream, io.TextIOWrapper) and stream.errors in ("strict", "surrogateescape"):
            stream.reconfigure(errors="backslashreplace")
