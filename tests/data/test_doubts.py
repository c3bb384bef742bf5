"""Several doubtful columns give one message, whose last line settles them."""

import shlex

import pandas as pd
import pytest

import thetalab
from thetalab.errors import UserError


def test_the_override_can_be_pasted(tmp_path):
    numbers = [*(str(n / 4) for n in range(39)), "ask"]
    odd = ["size", "owner's cost, net [€]", "a:b $x"]
    days = [f"{1 + n % 12}/{1 + n // 12}/2020" for n in range(40)]
    frame = pd.DataFrame({**dict.fromkeys(odd, numbers), "day": days, "zip": 5, "y": range(40)})
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    given = ["model=linear", f"data.path={path}", "+data.types.zip=label", f"out={tmp_path / 'r'}"]
    with pytest.raises(UserError, match="4 columns are doubtful") as caught:
        thetalab.train(*given)
    lines = str(caught.value).splitlines()
    assert all(repr(name) in line for name, line in zip([*odd, "day"], lines[1:], strict=False))
    run = thetalab.train(*given, *shlex.split(lines[-1]))
    kinds = [column.kind for column in run.pipeline.encoder.columns]
    assert kinds == ["category", "category", "category", "date", "category"]
