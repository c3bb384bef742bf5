"""Merged cells, subtotals, footnotes and survey headers, in training, prediction and streams."""

import numpy as np
import openpyxl
import pytest
import xlwt

from thetalab.data import DataOptions, read_table
from thetalab.data.readers import pieces

RANDOM = np.random.default_rng(0)
GROUPS = {
    region: [
        [region, int(RANDOM.integers(5, 90)), int(RANDOM.integers(100, 900))] for _ in range(6)
    ]
    for region in ("North", "South", "East")
}
NAMES = ["region", "units", "y"]
ROWS = [row for rows in GROUPS.values() for row in rows]


def cells(table):
    return [list(row) for row in zip(*(c.to_pylist() for c in table.columns.values()), strict=True)]


def as_text(rows):
    return [list(map(str, row)) for row in rows]


def total(label, rows):
    return [label, sum(row[1] for row in rows), sum(row[2] for row in rows)]


def with_subtotals(label):
    return [r for name, rows in GROUPS.items() for r in [*rows, total(label.format(name), rows)]]


def once(rows):
    return [
        ["" if i and row[0] == rows[i - 1][0] else row[0], *row[1:]] for i, row in enumerate(rows)
    ]


@pytest.fixture
def read(write):
    return lambda rows, **options: read_table(DataOptions(path=write(rows), **options))


@pytest.fixture(params=["xlsx", "xls", "csv"])
def sheet(request, tmp_path, write):
    """Save rows, with merged cells given as (top, bottom, left, right)."""

    def sheet(rows, merges):
        path = tmp_path / f"sheet.{request.param}"
        if request.param == "csv":
            return write(rows, path.name)
        if request.param == "xlsx":
            book = openpyxl.Workbook()
            for row in rows:
                book.active.append([None if cell == "" else cell for cell in row])
            for top, bottom, left, right in merges:
                book.active.merge_cells(None, top + 1, left + 1, bottom + 1, right + 1)
        else:
            book = xlwt.Workbook()
            page = book.add_sheet("data", cell_overwrite_ok=True)
            for merge in merges:
                page.merge(*merge)
            for (i, j), cell in np.ndenumerate(np.array(rows, dtype=object)):
                if cell != "":
                    page.write(i, j, cell)
        book.save(path)
        return path

    return sheet


def test_a_label_merged_down_belongs_to_each_row(sheet, load, later):
    path = sheet([NAMES, *once(ROWS)], [(i, i + 5, 0, 0) for i in (1, 7, 13)])
    assert cells(read_table(DataOptions(path=path))) == as_text(ROWS)
    dataset = load(path)
    assert any("Filled down" in note for note in dataset.notes)
    assert cells(later(dataset.encoder, [NAMES, *once(ROWS[:2])])) == as_text(ROWS[:2])
    tidy = [*ROWS[:2], ["", 1, 2]]
    assert cells(later(dataset.encoder, [NAMES, *tidy])) == as_text(tidy)


def test_blanks_that_may_be_missing_values_stay_blank_with_a_note(read):
    rows = once(ROWS + ROWS)
    table = read([NAMES, *rows])
    assert cells(table) == as_text(rows)
    assert "merged cells" in table.notes[0]


@pytest.mark.parametrize(
    ("header", "merges", "names"),
    [
        (
            [["store", 2023, "", 2024, "", "y"], ["", "in", "out", "in", "out", ""]],
            [(0, 0, 1, 2), (0, 0, 3, 4), (0, 1, 0, 0), (0, 1, 5, 5)],
            "store,2023 in,2023 out,2024 in,2024 out,y",
        ),
        (
            [["", "May", "", "June", "", ""], ["store", "in", "out", "in", "out", "y"]],
            [(0, 0, 1, 2), (0, 0, 3, 4)],
            "store,May in,May out,June in,June out,y",
        ),
        (
            [["store", "in", "", "out", "", "y"], ["", 2023, 2024, 2023, 2024, ""]],
            [(0, 0, 1, 2), (0, 0, 3, 4)],
            "store,in 2023,in 2024,out 2023,out 2024,y",
        ),
        (
            [["store", "Sales", "", "", "", "y"], ["", "A", "", "B", "", ""], ["", *"pqpq", ""]],
            [(0, 0, 1, 4), (1, 1, 1, 2), (1, 1, 3, 4)],
            "store,Sales A p,Sales A q,Sales B p,Sales B q,y",
        ),
    ],
)
def test_group_names_join_the_names_under_them(sheet, load, later, header, merges, names):
    names, rows = names.split(","), [[r, u, y, u + 1, y + 1, u + y] for r, u, y in ROWS]
    path = sheet(header + rows, merges)
    for options in ({}, {"target": "y"}, {"target": names[2]}):
        table = read_table(DataOptions(path=path, **options))
        assert (list(table.columns), cells(table)) == (names, as_text(rows))
    encoder = load(path).encoder
    for source in (sheet(header + rows[:1], merges), [names, rows[0]]):
        table = later(encoder, source)
        assert (list(table.columns), cells(table)) == (names, as_text(rows[:1]))


@pytest.mark.parametrize(
    "label", ["{} Total", "Total {}", "Subtotal", "Total", "Summe {}", "{} 合计", "{} samtals", ""]
)
@pytest.mark.parametrize("end", [[], [total("Grand total", ROWS)], [total("", ROWS)]])
def test_subtotals_are_left_out_and_named(read, label, end):
    table = read([NAMES, *with_subtotals(label), *end])
    assert cells(table) == as_text(ROWS)
    assert f"Skipped {3 + len(end)} rows of totals: row 8, row 15, row 22" in table.notes[0]


def test_subtotals_are_left_out_of_a_file_of_one_row_and_of_a_long_one(load, later, read):
    encoder = load([NAMES, *with_subtotals("{} Total")]).encoder
    assert len(later(encoder, [NAMES, ROWS[0], total("North Total", ROWS[:1])])) == 1
    north, south = GROUPS["North"] * 200, GROUPS["South"] * 200
    assert len(read([NAMES, *north, total("", north), *south, total("", south)])) == 2400


@pytest.mark.parametrize("label", ["Total Recall", "Total", "North Total", "Sum 41", ""])
@pytest.mark.parametrize("place", [0, 1, 6, 18])
def test_a_row_that_is_only_named_like_a_total_stays(read, label, place):
    rows = [*ROWS[:place], [label, 41, 333], *ROWS[place:]]
    assert cells(read([NAMES, *rows])) == as_text(rows)


@pytest.mark.parametrize("labels", [["BP", "Shell", "Total"], ["all", "some", ""]])
def test_small_counts_that_add_up_by_chance_are_data(read, labels):
    random = np.random.default_rng(1)
    rows = [[str(random.choice(labels)), *random.integers(0, 2, 2)] for _ in range(120)]
    assert cells(read([NAMES, *rows])) == as_text(rows)


FOOTNOTES = [
    "Data from database: Development Indicators,,\nLast Updated: 05/01/2024,,\n",
    "Special value\n:,not available\nAvailable flags:\nb,break in time series\n",
    "Notes\n1,Figures are rounded.\n2,Excludes the islands.\nSource: Statistics Office, 2021\n",
    "".join(f"({i}) Figures for part {i} are provisional.\n" for i in range(30)),
    "p = preliminary\nNOTE: Data are seasonally adjusted, and rounded, to units, or tens\n",
    "Figures may not add up because of rounding.\n",
    ".. Not available,,\na Includes the islands,,\n",
]


@pytest.mark.parametrize("notes", FOOTNOTES)
def test_footnotes_need_no_blank_row_before_them(load, later, read, write, notes):
    text = write([NAMES, *ROWS]).read_text() + notes
    table = read(text)
    assert cells(table) == as_text(ROWS)
    assert "notes from row 20" in table.notes[0]
    one_row = write([NAMES, ROWS[0]]).read_text() + notes
    assert cells(later(load(text).encoder, one_row)) == as_text(ROWS[:1])


@pytest.mark.parametrize(
    "row", [["Saint Vincent and the Grenadines", "", ""], ["Source", 3, ""], ["* West side", 3, 4]]
)
def test_a_last_row_of_data_is_not_a_footnote(read, row):
    assert cells(read([NAMES, *ROWS, row])) == as_text([*ROWS, row])


def test_text_that_starts_like_a_note_or_a_question_is_data(read):
    rows = [[f"a film that ran for {y} minutes", "pn"[y % 2]] for *_, y in ROWS]
    rows = [["Why?", "Why not?"], *rows, ["Note: this one is great", "p"]]
    assert cells(read([["text", "label"], *rows[1:]])) == rows[1:]
    pairs = [rows[0], *([f"q{y}", f"a{y}"] for *_, y in ROWS)]
    assert cells(read([["question", "answer"], *pairs])) == pairs


QUESTIONS = ["Where do you live?", "Do you cycle?", "Would you buy?"]
IMPORT_IDS = [f'"{{""ImportId"":""QID{i}""}}"' for i in range(3)]


@pytest.mark.parametrize(
    "header",
    [
        [QUESTIONS, ["Response", "Open-Ended Response", "Response"]],
        [QUESTIONS, ["", "Respuesta", "Respuesta"]],
        [["Q1", "Q2", "Q3"], QUESTIONS],
        [["Q1", "Q2", "Q3"], QUESTIONS, IMPORT_IDS],
    ],
)
@pytest.mark.parametrize("answers", [("Yes", "No"), (1, 2)])
def test_a_survey_has_no_header_among_its_answers(load, later, read, header, answers):
    rows = [[region, answers[units % 2], answers[y % 2]] for region, units, y in ROWS]
    table = read(header + rows)
    assert (list(table.columns), cells(table)) == (header[0], as_text(rows))
    assert "row 2" in table.notes[0]
    encoder = load(header + rows, "class", target=header[0][2]).encoder
    for top in (header, header[:1]):
        assert cells(later(encoder, [row[:2] for row in top + rows[:1]])) == as_text([rows[0][:2]])


def test_the_choices_of_a_question_are_named_by_it(load, later, read):
    header = [["id", "Pets?", "", "Buy?"], ["", "Cat", "Dog", "Response"]]
    rows = [[f"r{y}", "Cat" * (y % 2), "Dog" * (u % 2), "ny"[y % 3 % 2]] for _, u, y in ROWS]
    table = read(header + rows)
    assert (list(table.columns), cells(table)) == (["id", "Pets? Cat", "Pets? Dog", "Buy?"], rows)
    encoder = load(header + rows, "class", target="Buy?").encoder
    assert later(encoder, header + rows[:1]).columns.keys() == table.columns.keys()


@pytest.mark.parametrize("label", ["{} Total", "Subtotal", "Total", ""])
@pytest.mark.parametrize("form", [list, once])
def test_a_stream_reads_the_same_rows(write, monkeypatch, label, form):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 140)
    path = write([NAMES, *form(with_subtotals(label)), ["Source: the register"]])
    tables = list(pieces.read_pieces(DataOptions(path=path)))
    assert len(tables) > 1
    assert [row for table in tables for row in cells(table)] == as_text(ROWS)
