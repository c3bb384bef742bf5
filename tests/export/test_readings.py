"""An exported model reads gaps and codes as `predict` does."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import thetalab


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_units_codes_and_postal_codes(cli):
    rows = np.arange(60)
    temp, weight, zone = rows % 7 + 0.5, rows % 5 + 1.0, rows % 3
    frame = {
        "temp": np.where(rows % 10, temp, -999),
        "weight": [f"{k:g} kg" if k > 1 else "1000 g" for k in weight],
        "zip": np.array(["01234", "07030", "94110"])[zone],
        "y": np.where(rows % 10, temp, 50) + 2 * weight + 10 * zone,
    }
    pd.DataFrame(frame).to_csv("rows.csv", index=False)
    cli("train model=linear model.l2=0 data.path=rows.csv out=run")
    cli("export run=run out=model.onnx")
    cells = {"temp": [-999.0, 2.0], "weight": [1.0, 3.0], "zip": ["1234", "07030"]}
    found = onnxruntime.InferenceSession("model.onnx").run(None, cells)[0]
    np.testing.assert_allclose(found, [52, 18], rtol=1e-4)
    np.testing.assert_allclose(thetalab.load("run").predict(pd.DataFrame(cells)), found)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_own_marks(cli):
    frame = {"a": [1, 2, 3, -1] * 9, "b": ["u", "tbd", "v"] * 12}
    y = [(a if a > 0 else 9) + 10 * (b == "tbd") for a, b in zip(*frame.values(), strict=True)]
    pd.DataFrame(frame | {"y": y}).to_csv("rows.csv", index=False)
    cli("train model=linear model.l2=0 data.path=rows.csv data.missing=[-1,tbd] out=run")
    cli("export run=run out=model.onnx")
    cells = {"a": [-1.0, 2.0], "b": ["u", " TBD"]}
    found = onnxruntime.InferenceSession("model.onnx").run(None, cells)[0]
    np.testing.assert_allclose(found, [9, 12], rtol=1e-4)
    np.testing.assert_allclose(thetalab.load("run").predict(pd.DataFrame(cells)), found)
