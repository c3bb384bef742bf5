"""In `thetalab online`, an odd row costs that row and no other."""

import io
import os
import re
import threading

import numpy as np
import pandas as pd
import pytest

from thetalab.cli import online
from thetalab.data.readers import pieces

rng = np.random.default_rng(0)
X = rng.normal(size=(90, 2)).round(3)
Y = (X @ [2, -1] + 5).round(3)
LINES = [b"a,b,note,y\n"]
LINES += [f'{a},{b},"x, {a > 0}",{y}\n'.encode() for (a, b), y in zip(X, Y, strict=True)]
ODD = [
    b'1,"2,x,3\n',
    b"1,2,caf\xe9,3\n",
    b"1e200,2,x,3\n",
    b"1,2,x,-1e200\n",
    b"1,-999999999,x,3\n",
    b"1,oops,x,3\n",
    b"1,2,x,3,4\n",
    b"1,2\n",
]
COMMAND = "online data.target=y optimizer.lr=0.05"


@pytest.fixture
def learn(cli, tmp_path):
    """Run the command with these lines as its real standard input."""

    def learn(lines, options, out):
        (tmp_path / "input").write_bytes(b"".join(lines))
        with (tmp_path / "input").open("rb") as file:
            kept = os.dup(0)
            os.dup2(file.fileno(), 0)
            try:
                said = cli(f"{COMMAND} {options} out={out}")
            finally:
                os.dup2(kept, 0)
                os.close(kept)
        skipped = re.findall(r"Skipped: standard input, (?:row|line) (\d+)", said.err)
        return pd.read_csv(io.StringIO(said.out)), sorted(map(int, skipped))

    return learn


def among(lines, start, step):
    """The lines with the odd ones put in, and the numbers of those."""
    numbers = list(range(start, start + step * len(ODD), step))
    lines = list(lines)
    for number, odd in zip(numbers, ODD, strict=True):
        lines.insert(number - 1, odd)
    return lines, numbers


def test_each_costs_one_row_wherever_it_stands(learn, monkeypatch):
    monkeypatch.setattr(online, "save_online_plot", lambda *_: None)
    new = "model=linear data.drop=[note]"
    clean, _ = learn(LINES, f"{new} warm_up=30", "clean")
    for out, start, warm_up in (("late", 40, 30), ("early", 2, 30 + len(ODD))):
        lines, numbers = among(LINES, start, 3)
        written, skipped = learn(lines, f"{new} warm_up={warm_up}", out)
        assert skipped == numbers
        pd.testing.assert_frame_equal(written, clean)

    lines, numbers = among(LINES, 2, 1)
    lines[5], numbers = b"\n", [number for number in numbers if number != 6]  # nothing to compare
    written, skipped = learn(lines, "run=clean", "first")
    assert skipped == numbers
    pd.testing.assert_frame_equal(written, learn(LINES, "run=clean", "again")[0])


def test_a_cell_of_several_lines_is_one_row_and_keeps_later_numbers():
    lines = ['1,"a\n', "b,c\n", 'd",2\n', '2,"open,3\n', "3,x,4\n", '4,"y",5\n', '5,6" nail,7\n']
    assert pieces.Arrivals(lines).take(99) == ['1,"a b,c d",2\n', "\n", "\n", *lines[3:]]


def test_an_open_quote_does_not_hold_up_a_live_pipe(monkeypatch):
    monkeypatch.setattr(pieces, "_PATIENCE", 0.01)
    silence = threading.Event()

    def pipe():
        yield from ('1,"2\n', "3,4\n")
        silence.wait()

    assert pieces.Arrivals(pipe()).take(2) == ['1,"2\n', "3,4\n"]
    silence.set()
