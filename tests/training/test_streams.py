"""A stream gives what the same rows give in memory."""

import gzip
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from thetalab.data import DataOptions, stream
from thetalab.data.readers import pieces
from thetalab.models import Linear
from thetalab.optim import Objective, Rows
from thetalab.optim.rows import Stream
from thetalab.training.data import RowsDataModule

M = 3000


@pytest.fixture
def table(cli, monkeypatch):
    """Rows sorted by label, in a file of many pieces and with a sample of two thirds."""
    monkeypatch.setattr(pieces, "PIECE_BYTES", 20_000)
    monkeypatch.setattr(stream, "RUN_BYTES", 1000)
    monkeypatch.setattr(stream, "RUNS_PER_PIECE", 40)
    monkeypatch.setattr(stream, "SAMPLE_CELLS", 1)
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(M, 2)).round(4), columns=["a", "b"])
    rows["town"] = rng.choice(["north", 'the "old"\ntown', "São Paulo, SP"], M)
    rows["w"] = rng.integers(4, size=M)
    rows["y"] = (rows.a - 2 * rows.b + (rows.town == "north") + rng.logistic(size=M)).round(4)
    rows["label"] = pd.cut(rows.y, [-99, -1, 1, 99], labels=["low", "mid", "top"]).astype(str)
    rows = rows.sort_values("label", ignore_index=True)
    rows.to_csv("rows.csv", index=False)
    return rows


def test_batches_run_on_across_the_pieces():
    rows = Rows.of(np.arange(50.0)[:, None], np.zeros(50))
    parts = Stream((50, 50.0), lambda seed: iter([rows[:21], rows[21:22], rows[22:]]))
    objective = Objective(Linear(1).double(), replace(rows[:5], stream=parts))
    batches = list(RowsDataModule(objective, batch_size=8).batches(epoch=0))
    assert list(map(len, batches)) == [8] * 6 + [2]
    assert sorted(Rows.joined(batches).x.flatten().tolist()) == list(range(50))


WHOLE = "data.split=[1,0,0] features.scale=none data.features=[a,b,town] data.weight=w"


@pytest.mark.parametrize(
    "line",
    [
        "model=linear data.target=y features.degree=3",
        "data.target=label data.class_weight=balanced",
        "data.target=label optimizer=lbfgs",
    ],
)
def test_training_reaches_the_same_model_and_metrics(cli, table, line, device):
    line = f"train data.path=rows.csv {WHOLE} {line} device={device}"
    held, streamed = cli(f"{line} out=a").result, cli(f"{line} data.stream=true out=b").result
    assert streamed["rows"] == held["rows"]
    assert streamed["objective"] == pytest.approx(held["objective"], rel=1e-9)
    assert streamed["metrics"]["train"] == pytest.approx(held["metrics"]["train"], rel=1e-4)


def test_mini_batches_cope_with_a_file_sorted_by_label(cli, table):
    line = f"train data.path=rows.csv {WHOLE} data.target=label"
    best = cli(f"{line} out=a").result["objective"]
    line += " data.stream=true optimizer=mini_batch optimizer.batch_size=16 optimizer.max_iter=2"
    assert cli(f"{line} out=b").result["objective"] < 1.01 * best


def test_each_row_is_in_one_part_and_a_class_of_one_row_is_trained_on(table):
    table.loc[2500, "label"] = "rare"
    table.loc[[5, 2999], "label"] = None
    table.to_csv("rows.csv", index=False)
    options = DataOptions(path="rows.csv", target="label", drop=["y"], stream=True)
    dataset = stream.load_stream(options, "class", seed=1)
    rows = {n: np.concatenate([p.rows for p in part.read(7)]) for n, part in dataset.parts.items()}
    assert sorted(np.concatenate(list(rows.values()))) == sorted({*range(M)} - {5, 2999})
    assert_allclose([len(part) / M for part in rows.values()], [0.6, 0.2, 0.2], atol=0.03)
    assert 2500 in rows["train"] and "rare" in dataset.encoder.classes
    assert any("2 rows without a known target" in note for note in dataset.notes)


@pytest.mark.parametrize("form", ["csv", "untidy", "utf-16", "folder"])
def test_prediction_and_evaluation(cli, table, form):
    cli(f"train data.path=rows.csv {WHOLE} data.target=label out=run")
    path = {"csv": "rows.csv", "untidy": "u.csv.gz", "utf-16": "u.txt", "folder": "parts"}[form]
    if form == "untidy":
        text = "Export\n\n" + table.to_csv(index=False, sep=";", decimal=",") + "\n\n"
        Path(path).write_bytes(gzip.compress(text.encode()))
    elif form == "utf-16":
        table.to_csv(path, index=False, sep="\t", encoding="utf-16", lineterminator="\r\n")
    elif form == "folder":
        Path(path).mkdir()
        table[:1000].to_parquet("parts/0.parquet")
        table[1000:].iloc[:, ::-1].to_csv("parts/1.csv", index=False)
        Path("parts/_SUCCESS").touch()
    for name, source in (("held", "rows.csv"), ("streamed", f"{path} data.stream=true")):
        cli(f"predict run=run data.path={source} out={name}.csv")
        cli(f"evaluate run=run data.path={source} out={name}.json")
    pd.testing.assert_frame_equal(pd.read_csv("streamed.csv"), pd.read_csv("held.csv"))
    held, streamed = (json.loads(Path(f"{n}.json").read_text()) for n in ("held", "streamed"))
    assert streamed == pytest.approx(held, rel=1e-4)


def test_a_fault_far_into_the_file_is_named_by_its_row(cli, table):
    line = f"data.path=rows.csv {WHOLE} data.target=label"
    cli(f"train {line} out=run")
    table.astype(str).assign(a=lambda t: t.a.mask(t.index == 2900, "many")).to_csv(
        "rows.csv", index=False
    )
    for command in (f"train {line}", "predict run=run data.path=rows.csv out=p.csv"):
        assert "row 2902, column 'a'" in cli(f"{command} data.stream=true", status=1).err
    assert not Path("p.csv").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [("model=kmeans", "in memory"), ("data.target=label data.group=town", "split at random")],
)
def test_what_cannot_stream_is_refused(cli, table, line, cause):
    assert cause in cli(f"train data.path=rows.csv data.stream=true {line}", status=1).err
