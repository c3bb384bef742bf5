"""What a page shows of coefficients, and what it keeps to itself."""

import re

import numpy as np
import pandas as pd
import pytest

from thetalab import tasks
from thetalab.data import DataOptions
from thetalab.diagnostics.ranking import Trial
from thetalab.report.leaderboard import write_leaderboard
from thetalab.report.page import Page, Section
from thetalab.report.tables import Grid, coefficients_table


@pytest.mark.parametrize("with_text", [False, True])
def test_terms_are_ranked_by_their_effect_on_the_predictions(tmp_path, with_text):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"area": random.normal(1500, 400, 300), "roof": "tile"})
    frame["rooms"], frame.loc[:1, "roof"] = random.integers(1, 6, 300), "gold"
    frame["y"] = 50 * frame.area + 5000 * frame.rooms + 3e5 * (frame.roof == "gold")
    if with_text:  # which makes the features sparse
        frame["ad"] = [
            " ".join(f"w{j}" for j in random.integers(1500, size=30)) for _ in range(300)
        ]
    frame.to_csv(tmp_path / "t.csv", index=False)
    job = tasks.Job(
        "linear", {"l2": 1}, data=DataOptions(path=tmp_path / "t.csv", target="y", split=[1, 0, 0])
    )
    name, dataset = tasks.load(job)
    assert dataset.encoder.is_sparse == with_text
    pipeline = tasks.task_named(name).train(job, dataset).pipeline
    _, area, rooms, *_ = coefficients_table(pipeline, 4, 1, dataset).rows
    assert (area[0], rooms[0]) == ("area", "rooms")
    assert area[2] == pytest.approx(area[1] * (frame.area - frame.area.mean()).abs().mean(), 0.01)


def test_a_page_gives_the_names_of_files_and_not_their_folders(tmp_path):
    path = tmp_path / ("a long name with spaces " * 5).strip() / "rows.csv"
    config = f"data:\n  path: {path}\n  separator: /\n"
    page = Page("", "", f"Read {path}.", notes=[f"{path} has km/h and /m/0abc."], config=config)
    page.write(tmp_path / "p.html", [Section("Rows", table=Grid(["file"], [[str(path)]]))])
    text = (tmp_path / "p.html").read_text("utf-8")
    assert tmp_path.name not in text
    assert "spaces" not in text
    for kept in ("path: rows.csv", "separator: /", "rows.csv has km/h and /m/0abc."):
        assert kept in text


def test_a_leaderboard_does_the_same(tmp_path):
    name = "data.path=/home/me/my data/a.csv data.test_path=/srv/b.csv hydra/launcher=basic"
    failure = r"There is no file C:\Users\me\a.csv."
    options = dict(option.split("=") for option in re.split(r" (?=\S+=)", name))
    trial = Trial(0, options, tmp_path, {}, failure)
    table, _, notes = write_leaderboard(tmp_path / "leaderboard.html", [trial], None)
    assert table.rows[0][2] == "data.path=a.csv data.test_path=b.csv hydra/launcher=basic"
    assert notes[0].endswith("There is no file a.csv.")
    assert "/home" not in (tmp_path / "leaderboard.html").read_text("utf-8")
