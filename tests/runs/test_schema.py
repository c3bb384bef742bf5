"""What format 3 stores. Once it is released, a change here needs a step in migrations.py."""

from dataclasses import fields

import pytest

from thetalab.data import Encoder
from thetalab.data.columns.base import Column
from thetalab.data.columns.notation import Notation
from thetalab.data.columns.numbers import Factor
from thetalab.data.table import Codebook, Layout
from thetalab.data.target import Target
from thetalab.features import FeatureOptions
from thetalab.methods.collaborative.data.encoder import RatingsEncoder
from thetalab.runs.storage import FORMAT
from thetalab.tasks.calibration import Calibration
from thetalab.tasks.intervals import HeldOutErrors, Spread

QUANTITY = "name fill span marks_missing trend"
COLUMNS = {
    "number": f"{QUANTITY} decimal notation",
    "boolean": QUANTITY,
    "date": f"{QUANTITY} day_first first_year cycles with_days year_harmonics",
    "duration": f"{QUANTITY} lead",
    "time": f"{QUANTITY} lead harmonics",
    "derived": f"{QUANTITY} factors",
    "category": "name values pooled fill exact merges_missing missing_name rare shares "
    "ignores_zeros",
    "tags": "name separators tags n_rare",
    "text": "name idf runs length words_only width merges_missing",
    "substrings": "name vocabulary merges_missing",
    "image": "name shape white",
    "pretrained": "name network size width pixels",
    "sparse": "name first width binary",
    "message": "name parts terms stem fold_case rows rows_with",
}
RECORDS = {
    Encoder: "columns unused outcome weight is_sparse layout",
    Target: "name cells decimal exact classes positive notation",
    Layout: "names has_header separator encoding image_shape white header_rows filled_down "
    "missing codebooks",
    Codebook: "labels missing missing_ranges",
    Factor: "column divides decimal notation",
    Notation: "unit scale multipliers sizes codes",
    FeatureOptions: "scale degree pca transform bins pretrained",
    HeldOutErrors: "parts count sizes spread is_non_negative doubts",
    Spread: "predictions sizes",
    Calibration: "sharpness correction class_weights",
    RatingsEncoder: "user item target weight users items titles layout baskets",
} | {Column.of_kind(kind): entries for kind, entries in COLUMNS.items()}


@pytest.mark.parametrize("record", RECORDS)
def test_what_is_stored_changes_only_with_the_format(record):
    assert (FORMAT, {field.name for field in fields(record)}) == (3, set(RECORDS[record].split()))
