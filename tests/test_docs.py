"""The `sh` and `python` examples of the README and the manual run, each page's in order."""

import re
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_diabetes
from sklearn.linear_model import PoissonRegressor

import thetalab
from thetalab.models import registry

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
PAGES |= {f"guides/{page.stem}": page for page in sorted(ROOT.glob("docs/guides/*.md"))}
#: A command that holds one of these is left out, for this reason.
NOT_RUN = {
    "pip install": "downloads",
    "features.pretrained=true": "downloads",
    "data=movielens": "downloads",
    "hydra/sweeper=optuna": "needs an extra",
    "~/course": "needs the course's files",
    "scripts/test": "is this suite",
    "trainer.devices": "starts processes, as tests/training/test_map_reduce.py does",
    "hydra/launcher": "starts processes, as tests/cli/test_hydra.py does",
    "tail -n +1 -f": "never ends",
    "experiment=ocr ": "takes minutes; scripts/benchmark runs it",
    "resume=runs/NAME": "needs a run that was cut short",
}


def blocks(page, languages="sh|python"):
    return re.findall(rf"```({languages})\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def run_commands(code, cli):
    for line in code.replace("\\\n", "").splitlines():
        if not any(part in line for part in NOT_RUN):
            program, arguments = re.sub(r" +# .*", "", line).split(" ", 1)
            assert program in ("thetalab", "scripts/run")
            cli(arguments)


@pytest.fixture
def own_files(cli):
    """The files that stand for a reader's own."""
    rng, m = np.random.default_rng(0), 120
    group = np.arange(m) % 3
    numbers = pd.DataFrame(rng.normal(size=(m, 3)) + 12 * np.eye(3)[group], columns=[*"abc"])
    for name in ("customers", "survey", "today", "new"):
        numbers.to_csv(f"{name}.csv", index=False)
    numbers.assign(price=numbers @ [3, 1, 2] + rng.normal(size=m)).to_csv("houses.csv", index=False)
    numbers.assign(failed=rng.random(m) < 0.1).to_csv("servers.csv", index=False)
    numbers.assign(y=group).to_csv("rows.csv", index=False)
    Path("folder_of_parquet").mkdir()
    numbers.to_parquet("folder_of_parquet/0.parquet")
    genes = ["".join(rng.choice([*"ACGT"], 20)) + "TATA" * k for k in group]
    pd.DataFrame({"gene": genes, "class": group}).to_csv("genes.csv", index=False)
    ratings = {"user": np.arange(m) // 10, "item": np.arange(m) % 10, "rating": 1 + group}
    pd.DataFrame(ratings).to_csv("ratings.csv", index=False)
    pd.DataFrame({"item": range(10), "title": [*"ABCDEFGHIJ"]}).to_csv("movies.csv", index=False)
    months = pd.date_range("2015-01-01", periods=m + 3, freq="MS")
    units = 200 + np.arange(m + 3) + 30 * np.sin(months.month * np.pi / 6) + rng.normal(size=m + 3)
    sales = pd.DataFrame({"month": months, "units": units})
    sales[:m].to_csv("sales.csv", index=False)
    sales[m:][["month"]].to_csv("future.csv", index=False)
    customer = rng.integers(30, size=600)
    orders = {"customer": customer, "product": customer % 3 * 10 + rng.integers(15, size=600)}
    days = pd.date_range("2024-01-01", periods=600)
    pd.DataFrame(orders).assign(quantity=1, date=days).to_csv("orders.csv", index=False)
    for (shade, label), number in product(enumerate(["daisy", "rose"]), range(10)):
        Path("photos", label).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(128, size=(8, 8, 3), dtype=np.uint8) + 100 * shade
        Image.fromarray(pixels).save(Path("photos", label, f"{number}.png"))
    texts = {"ham": "lunch at noon", "spam": "claim your prize"}
    Path("messages.tsv").write_text("".join(f"{k}\t{text}\n" for k, text in texts.items()) * 20)
    for (label, text), number in product(texts.items(), range(20)):
        Path("mail", label).mkdir(parents=True, exist_ok=True)
        Path("mail", label, f"{number}.eml").write_text(f"Subject: {number}\n\n{text}")
    Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).save("holiday.jpg")


@pytest.fixture
def own_model(cli, tmp_path, monkeypatch):
    """The manual's Poisson regression, laid out as pip installs a package, and not yet imported."""
    ((_, code),) = blocks("guides/own-model", "python")
    config, project = (text for _, text in blocks("python", "yaml|toml"))
    Path("mine/model").mkdir(parents=True)
    Path("mine/model/poisson.yaml").write_text(config)
    (info := Path("counts-1.0.dist-info")).mkdir(parents=True)
    Path("counts.py").write_text(code)
    (info / "METADATA").write_text("Name: counts\nVersion: 1.0\n")
    entry_points = project.replace("project.entry-points.", "").replace('"', "")
    (info / "entry_points.txt").write_text(entry_points)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("counts", None)
    registry._models._found.pop("poisson", None)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_examples_run(page, cli, own_files, own_model):
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
        else:
            run_commands(code, cli)


@pytest.mark.parametrize("page", PAGES)
def test_no_command_stands_outside_an_example(page):
    rest = re.sub(r"```(sh|text)\n.*?```", "", PAGES[page].read_text(), flags=re.DOTALL)
    assert not re.findall(r"^ *(?:thetalab|scripts/run) \w+ \S+=.*", rest, re.MULTILINE)


def test_a_model_from_another_package_is_checked_trained_saved_and_opened(cli, own_model):
    run_commands(blocks("python", "sh")[-1][1], cli)
    assert thetalab.load("poisson").module_.__module__ == "counts"
    assert len(pd.read_csv("expected.csv")) == 442

    whole = "data=diabetes data.split=[1,0,0] features.scale=none"
    cli(f"train --config-dir mine model=poisson {whole} out=run")
    x, y = load_diabetes(return_X_y=True, as_frame=True)
    peer = PoissonRegressor(alpha=1 / 442, solver="newton-cholesky", tol=1e-12).fit(x, y)
    np.testing.assert_allclose(thetalab.load("run").predict(x), peer.predict(x), rtol=1e-6)


def test_the_manuals_experiment_file_trains(cli):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/wide.yaml").write_text(blocks("configuration", "yaml")[0][1])
    cli("train -cd mine experiment=wide width=3 data=diabetes trainer.max_epochs=1 out=run")
    run = thetalab.load("run")
    assert run.result["optimizer"] == "NAdam" and len(run.module_.biases[1]) == 3


def test_links_between_pages_lead_somewhere():
    for page in PAGES.values():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert anchor in slugs, f"{page.name} links to {file}#{anchor}"


@pytest.mark.slow
def test_the_site_refuses_broken_links_and_loads_nothing_from_other_hosts(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    shutil.copy(ROOT / "mkdocs.yml", tmp_path)
    for folder in ("docs", "src"):
        (tmp_path / folder).mkdir()
    (tmp_path / "README.md").write_text("\n## Manual\n| Use | [Fit](docs/fit.md) |\n")
    (tmp_path / "docs/fit.md").write_text("# Fit\n## Options\n")
    (tmp_path / "src/fit.py").write_text("ALPHA = 1\n")

    def build(*links):
        (tmp_path / "docs/index.md").write_text(" ".join(f"[a]({link})" for link in links))
        command = [sys.executable, "-m", "mkdocs", "build"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert build("fit.md#options", "../src/fit.py").returncode == 0
    page = (tmp_path / "build/site/src/fit.py.html").read_text()
    assert "ALPHA" in page and not re.search(r'<(link|script|img)[^>]*="(https?:)?//', page)
    broken = ["gone.md", "fit.md#gone", "src/gone.py"]
    failed = build(*broken[:2], "../src/gone.py")
    assert failed.returncode and "3 warnings" in failed.stdout
    assert all(link in failed.stderr for link in broken)
