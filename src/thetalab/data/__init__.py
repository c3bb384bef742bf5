"""Data: file → Table → Encoder → the arrays that a model trains on."""

from thetalab.data.columns.cells import read_labels
from thetalab.data.columns.numerals import read_numbers
from thetalab.data.dataset import Dataset, load_dataset
from thetalab.data.encoder import Encoder, Part
from thetalab.data.options import DataOptions
from thetalab.data.output import check_not_input, inert, write_predictions
from thetalab.data.readers import as_table, read_table
from thetalab.data.table import Table
from thetalab.data.target import TargetKind

__all__ = [
    "DataOptions",
    "Dataset",
    "Encoder",
    "Part",
    "Table",
    "TargetKind",
    "as_table",
    "check_not_input",
    "inert",
    "load_dataset",
    "read_labels",
    "read_numbers",
    "read_table",
    "write_predictions",
]
