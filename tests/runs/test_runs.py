"""Run folders are never overwritten, keep opening, and are only ever read as data."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import thetalab
from thetalab.errors import UserError
from thetalab.runs.folder import claim

FIXTURES = Path(__file__).parent.parent / "fixtures"
FORMAT_1, FORMAT_2 = FIXTURES / "format-1", FIXTURES / "format-2"
#: By fixture, the file that gave its predictions.csv, where that is not new_customers.csv.
NEW_ROWS = {
    **{
        f"format-1/{name}": "format-1/new.csv"
        for name in ("linear", "logistic", "mlp", "svm", "svm-linear", "anomaly", "kmeans", "pca")
    },
    **{f"format-2/{n}": "format-1/new.csv" for n in ("linear", "logistic", "one-vs-all")},
    "collaborative": "format-1/new.csv",
    "ranking": "format-1/new.csv",
    **dict.fromkeys(["spam", "spam-words", "svm-string"], "format-1/new_messages.csv"),
    "palette": "format-1/colours.png",
    "ocr": "format-1/sign.png",
    "cnn": "format-2/pictures.npz",
    "sparse": "format-2/vectors.txt",
    "times": "format-2/shifts.csv",
}


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(FORMAT_1 / "logistic", tmp_path / "run")


def edit(run, **changes):
    path = run / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    "name",
    sorted(p.parent.relative_to(FIXTURES).as_posix() for p in FIXTURES.glob("*/*/model.json")),
)
def test_released_runs_predict_what_they_did(cli, name, device):
    folder = FIXTURES / name
    rows = NEW_ROWS.get(name) or NEW_ROWS.get(folder.name, "format-1/new_customers.csv")
    then = pd.read_csv(folder / "predictions.csv")
    command = "ocr cropped=true annotate=false" if folder.name == "ocr" else "predict"
    command += " interval=0.8" * ("lower" in then)
    cli(f"{command} 'run={folder}' 'data.path={FIXTURES / rows}' out=now.csv device={device}")
    now = pd.read_csv("now.csv")
    if thetalab.load(folder).pipeline.name == "svm":  # its scores are newer than the runs
        now = now.drop(columns=now.filter(regex="^score").columns)
    pd.testing.assert_frame_equal(now, then, rtol=1e-5)


@pytest.mark.parametrize("name", ["collaborative", "ranking"])
def test_released_runs_recommend_what_they_did(cli, name):
    cli(f"recommend 'run={FORMAT_2 / name}' out=now.csv")
    then = pd.read_csv(FORMAT_2 / name / "recommendations.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), then, rtol=1e-5)


def test_simultaneous_starts_get_a_folder_each(tmp_path, monkeypatch):
    def start(out):
        try:
            with claim(out, "model", "config") as folder:
                return folder
        except UserError:
            return None

    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor(20) as pool:
        assert len({*pool.map(start, [None] * 20)} - {None}) == 20
        assert len([*filter(None, pool.map(start, ["named"] * 20))]) == 1


def test_no_command_writes_over_a_run_or_its_input(cli, run):
    shutil.copy(FORMAT_1 / "train.csv", "train.csv")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for line in (
        "train out=run",
        "gradcheck out=run",
        "predict run=run data.path=train.csv out=run/metrics.csv",
        "predict run=run data.path=train.csv out=./train.csv",
        "evaluate run=run data.path=train.csv out=run/result.json",
    ):
        assert "never overwritten" in cli(line, status=1).err
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


@pytest.mark.parametrize("key", ["model", "task"])
def test_an_import_path_is_not_a_name(run, key):
    edit(run, **{key: "pathlib.Path.touch"})
    with pytest.raises(UserError, match=rf"Unknown {key} 'pathlib\.Path\.touch'"):
        thetalab.load(run)


def test_the_config_is_not_read(run):
    (run / "config.yaml").write_text("!!python/object/apply:sys.exit [1]")
    assert len(thetalab.load(run).predict(FORMAT_1 / "train.csv"))


@pytest.mark.parametrize("name", ["model.json", "model.safetensors", "result.json"])
def test_a_damaged_file_is_named(run, name):
    (run / name).write_bytes((run / name).read_bytes()[:-9])
    with pytest.raises(UserError, match=f"{name} is damaged"):
        thetalab.load(run)
    (run / name).unlink()
    with pytest.raises(UserError, match=f"lacks {name}"):
        thetalab.load(run)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"format": 4}, "later release"), ({"n_features": 3}, "damaged"), ({"encoder": 1}, "damaged")],
)
def test_a_changed_description_is_refused(run, changes, cause):
    edit(run, **changes)
    with pytest.raises(UserError, match=cause):
        thetalab.load(run)
