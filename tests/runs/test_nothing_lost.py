"""No output replaces a run's file or its data, and a failure names its file and cause."""

import csv
import errno
import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import thetalab
from thetalab.data.output import inert, text_rows, write_csv
from thetalab.errors import UserError
from thetalab.files import replacing, write_text
from thetalab.runs.folder import check_output

FORMAT_1 = Path(__file__).parent.parent / "fixtures" / "format-1"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FORMAT_1 / "kmeans", "run", copy_function=shutil.copyfile)
    Path("run/tensorboard").mkdir()
    Path("pictures").mkdir()
    for name in ("run/clusters.csv", "run/tensorboard/a", "a.csv", "b.csv", "pictures/a.csv"):
        Path(name).write_text(name)
    data = {"path": "a.csv", "test_path": "b.csv", "dir": "pictures"}
    config = {"data": {key: str(tmp_path / name) for key, name in data.items()}}
    Path("run/config.yaml").write_text(json.dumps(config))
    return Path("run")


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize("name", ["run/clusters.csv", "run/tensorboard/a", "a.csv", "b.csv"])
def test_files_and_data_of_a_run_are_refused_under_any_name(run, name, link):
    if link:
        link(Path(name).absolute(), name := "alias.csv")
    with pytest.raises(UserError, match="never overwritten"):
        check_output(name, run)


def test_other_runs_folders_of_data_and_moved_projects_are_guarded(run):
    shutil.copytree(run, "other")
    Path("linked").symlink_to("other")
    Path("moved").mkdir()
    shutil.move("a.csv", "moved")
    for name in ("linked/clusters.csv", "run/checkpoint.pt", "pictures/a.csv", "moved/a.csv"):
        with pytest.raises(UserError, match="never overwritten"):
            check_output(name, run)


def test_an_earlier_output_is_replaced_but_no_other_file(run, cli):
    line = f"predict run=run 'data.path={FORMAT_1}/new.csv' out="
    for out in ("run/mine.csv", "run/sub/mine.csv", "mine.csv") * 2:
        cli(line + out)
    for out in ("run/clusters.csv", "a.csv"):
        assert "never overwritten" in cli(line + out, status=1).err
        assert Path(out).read_text() == out


def test_a_full_disk_names_the_file_and_keeps_the_old_one(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "whatever")

    write_text(path := tmp_path / "kept.csv", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"kept\.csv: No space left"), replacing(path) as partial:
        write_csv(partial, ["a"], [])
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("model.json", {"threshold": "high"}, "threshold should be a number, not 'high'"),
        ("model.json", {"n_features": 2.5}, "n_features should be a whole number"),
        ("model.json", {"task": ["a"]}, "task should be text"),
        ("model.json", {"options": []}, "options should be a mapping"),
        ("model.json", {"options": {"n_clusters": "many"}}, "n_clusters"),
        ("model.json", {"features": {}}, "lacks features.degree"),
        ("model.json", {"format": "1"}, "format should be"),
        ("result.json", {"rows": {"train": "9", "val": 0, "test": 0}}, "rows.train should be"),
        ("result.json", {"metrics": {"test": 1}}, "metrics.test should be a mapping"),
    ],
)
def test_a_wrong_type_is_named(run, name, changes, cause):
    (run / name).write_text(json.dumps(json.loads((run / name).read_text()) | changes))
    with pytest.raises(UserError, match=f"{name} is damaged.*{cause}"):
        thetalab.load(run)


def test_wide_predictions_are_written_whole_in_blocks_of_bounded_size(monkeypatch):
    sizes, values = [], np.arange(35).reshape(7, 5)
    monkeypatch.setattr("thetalab.data.output.BLOCK_CELLS", 10)
    monkeypatch.setattr(
        "thetalab.data.output._cells", lambda v, _: sizes.append(len(v)) or map(str, v)
    )
    text_rows(file := io.StringIO())(dict(zip("abcde", values.T, strict=True)))
    assert max(sizes) == 2
    assert file.getvalue().split()[1:] == [",".join(map(str, row)) for row in values]


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_predictions_are_written_as_the_csv_module_writes_them(delimiter):
    random = np.random.default_rng(0)
    numbers = random.normal(size=2000) * 10.0 ** random.integers(-20, 20, 2000)
    numbers[:9] = 0, -0.0, 1, 1e15, 1e-4, 0.1, np.nan, np.inf, 999999.5
    words = random.choice(["", "a,b", 'say "x"', "two\nlines", "a\rb", "a\tb", "=1+1", "-2"], 2000)
    mixed = np.array([None, 1, True, "@a"] * 500, dtype=object)
    columns = [numbers, np.float32(numbers), numbers > 0, np.arange(2000), words, mixed]
    for chosen in (columns, [words]):
        named = {f"-x{j}": values for j, values in enumerate(chosen)}
        text_rows(found := io.StringIO(), delimiter)(named)
        csv.writer(expected := io.StringIO(), delimiter=delimiter).writerows(
            map(inert, row) for row in [named, *zip(*chosen, strict=True)]
        )
        assert found.getvalue().split("\r\n") == expected.getvalue().split("\r\n")
