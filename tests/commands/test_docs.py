"""The manual's `sh` and `python` examples run, each page's in order."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import PoissonRegressor

import thetalab

ROOT = Path(__file__).parents[2]
PAGES = [
    *("commands", "models", "features", "runs", "python"),
    *("diagnosis", "course", "recommendations"),
]


def run_examples(page, cli):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    blocks, names = re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL), {}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                cli(line.removeprefix("thetalab "))
    return len(blocks)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, cli):
    assert run_examples(page, cli)


def test_the_manuals_own_model_is_trained_checked_saved_and_opened(cli):
    text = (ROOT / "docs" / "python.md").read_text().split("## Your own model")[1]
    code, config = (re.search(rf"```{k}\n(.*?)```", text, re.DOTALL)[1] for k in ("python", "yaml"))
    exec(code, {})
    Path("mine/model").mkdir(parents=True)
    Path("mine/model/poisson.yaml").write_text(config)
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"])
    y = rng.poisson(np.exp(2 + x.a / 2))
    x.assign(y=y).to_csv("counts.csv", index=False)

    cli(
        "train --config-dir mine model=poisson data.path=counts.csv data.split=[1,0,0] "
        "features.scale=none gradcheck=true out=run"
    )
    peer = PoissonRegressor(alpha=1 / 200, solver="newton-cholesky", tol=1e-12).fit(x, y)
    np.testing.assert_allclose(thetalab.load("run").predict(x), peer.predict(x), rtol=1e-6)


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
