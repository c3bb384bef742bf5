"""thetalab export, judged by running its file on the rows of a table beside `predict`."""

import sys
from collections.abc import MutableSequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyreadstat
import pytest
import torch
from google.protobuf.message import Message

import thetalab
from thetalab.errors import UserError
from thetalab.export import check, to_onnx
from thetalab.models import Linear

slow = pytest.mark.slow
NUMBER, TWO, THREE = "data.target=price", "data.target=sold", "data.target=grade"
RUNS = {
    "linear": f"model=linear {NUMBER} data.target_transform=log features.degree=2 features.bins=4 "
    "features.transform=[area:log] +data.derived.each=area/rooms",
    "members": f"model=mlp {THREE} optimizer.max_iter=3",
    "svm": f"model=svm {THREE} model.kernel=gaussian model.probability=true",
}
MORE_RUNS = {
    "logistic": f"{TWO} threshold=f1",
    "pca": "model=pca features.transform=auto",
    "anomaly": "model=anomaly model.false_alarm_rate=0.2",
    "kmeans": "model=kmeans model.n_clusters=3 model.elbow=0",
    "softmax": f"{THREE} features.pca=4",
    "one_vs_all": f"{THREE} model.multiclass=one_vs_all",
    "own threshold": f"{TWO} model.threshold=0.3 data.positive=True",
    "members, log": f"model=mlp {NUMBER} data.target_transform=log optimizer.max_iter=3",
    "counts": f"model=linear {NUMBER} model.distribution=poisson",
    "members, counts": f"model=mlp {NUMBER} model.distribution=poisson optimizer.max_iter=4",
    "linear svm": f"model=svm {TWO} threshold=f1",
    "svm, one_vs_all": f"model=svm {THREE} model.multiclass=one_vs_all model.probability=true",
    "one gaussian": "model=anomaly model.n_components=1",
    "mixture": "model=anomaly model.n_components=2",
    "diagonal": "model=anomaly model.covariance_type=diag features.transform=auto",
}
for activation in ("relu", "tanh", "sigmoid"):
    MORE_RUNS[activation] = (
        f"model=mlp {THREE} model.members=1 model.activation={activation} optimizer.max_iter=3"
    )
for kernel in ("polynomial", "intersection", "chi_square"):
    MORE_RUNS[kernel] = f"model=svm {TWO} model.kernel={kernel} data.drop=[day,opens]"


def houses(rows, seed):
    random = np.random.default_rng(seed)
    area, seconds = random.lognormal(4, 0.7, rows).round(1), random.integers(86400, size=rows)
    day = pd.Timestamp("2019-06-01") + pd.to_timedelta(random.integers(10**8, size=rows), "s")
    towns = ["Köln", "KÖLN", " York", "york ", "NA", "", "Lyon", "12", "Le Mans"]
    frame = pd.DataFrame(
        {
            "area": np.where(random.random(rows) < 0.1, np.nan, area),
            "rooms": random.integers(0, 5, rows).astype(float),
            "distance": random.random(rows),
            "town": random.choice(towns, rows),
            "garden": random.choice(["Yes", "no", "", "n/a"], rows),
            "day": day.strftime("%Y-%m-%d %H:%M:%S"),
            "opens": [f"{s // 3600:02}:{s // 60 % 60:02}" for s in seconds],
            "took": [f"{s // 600}:{s % 60:02}" for s in seconds],
        }
    )
    price = area * np.where(frame.garden == "Yes", 1.5, 1) * random.lognormal(0, 0.2, rows)
    return frame.assign(price=price, sold=price > 80, grade=np.digitize(price, [50, 90]) + 1)


def later_houses():
    frame = houses(70, seed=1)
    frame.loc[:3, "town"] = ["Oslo", "lyon", "12.0", "null"]
    frame.loc[4:6, "town"] = ["lE  mANS", "kÖlN", "nA"]
    frame.loc[7:8, "day"] = ["29.2.2020 6:30", "2021-07"]
    frame.loc[2:6, "day"] = ["2040-02-29", "", "1900-03-01T00:00Z", "2000-12-31T23:59:59.5", "NaT"]
    frame.loc[5:6, "area"] = [np.inf, 0.1]
    frame.loc[7:8, "took"] = ["1:04:11", " "]
    return frame


def scored(path, frame):
    session = onnxruntime.InferenceSession(path)
    feed = {i.name: frame[i.name.removeprefix("input ")].to_numpy() for i in session.get_inputs()}
    return dict(zip((o.name for o in session.get_outputs()), session.run(None, feed), strict=True))


def assert_same(found, expected):
    expected.pop("responsible", None)
    assert list(found) == list(expected)
    for name, values in expected.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(found[name], values, rtol=1e-5, atol=1e-9, err_msg=name)
        else:
            assert found[name].tolist() == values.tolist()


def texts_in(message):
    """Every name, note and string, but not the bytes of weights, which may spell anything."""
    for field, value in message.ListFields():
        for item in value if isinstance(value, MutableSequence) else [value]:
            if isinstance(item, Message):
                yield from texts_in(item)
            elif isinstance(item, str | bytes) and field.name != "raw_data":
                yield str(item)


@pytest.fixture
def trained(cli):
    def train(options, frame=None):
        frame = houses(150, seed=0) if frame is None else frame
        others = [name for name in ("price", "sold", "grade") if f"={name}" not in options]
        frame.drop(columns=others, errors="ignore").to_csv("houses.csv", index=False)
        cli(f"train data.path=houses.csv out=run {options}")
        return thetalab.load("run")

    return train


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [*RUNS, *(pytest.param(name, marks=slow) for name in MORE_RUNS)])
def test_the_file_gives_what_predict_gives(cli, trained, name):
    run = trained((RUNS | MORE_RUNS)[name])
    cli("export run=run out=model.onnx")
    for frame in (later_houses(), later_houses()[:1]):
        assert_same(scored("model.onnx", frame), run.outputs(frame))
    assert {len(column) for column in scored("model.onnx", frame[:0]).values()} == {0}
    model = onnx.load("model.onnx")
    written = "\n".join(texts_in(model))
    assert not any(text in written for text in (str(Path.cwd()), "houses", ".py"))
    # scripts/test-lowest runs the file in ONNX Runtime 1.20, which has these limits.
    versions = {opset.domain: opset.version for opset in model.opset_import}
    assert model.ir_version <= 10 and versions[""] <= 21 and versions["ai.onnx.ml"] <= 4


def test_a_known_line_and_cells_that_cannot_be_read(cli, trained):
    frame = houses(40, seed=0)[["rooms", "garden", "day", "took"]].replace(["", "n/a"], "no")
    price = 2 * frame.rooms + 5 * (frame.garden == "Yes") + 1
    frame["day"] = [f"{1 + i % 12}/{1 + i % 28}/2021" for i in range(40)]
    price += (pd.to_datetime(frame.day) - pd.Timestamp("2021")).dt.days
    trained(f"model=linear model.l2=0 {NUMBER}", frame.assign(price=price))
    cli("export run=run out=new/model.onnx")
    assert scored("new/model.onnx", frame)["prediction"] == pytest.approx(price.to_numpy())
    strays = {"garden": "perhaps", "day": "31/01/2024", "took": "an hour"}
    for name, cell in [*strays.items(), ("day", "2024-04-31"), ("day", "2024-01-31 18:00+01:00")]:
        with pytest.raises(Exception, match=f"'{name}' must be"):
            scored("new/model.onnx", frame.assign(**{name: cell}))


@slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("model", ["logistic", "svm model.kernel=gaussian", "mlp", "kmeans", "pca"])
def test_so_many_categories_that_training_was_sparse(cli, trained, model):
    frame = houses(2200, seed=0)[["area", "sold"]].assign(
        shop=[f"s{i % 1100}" for i in range(2200)]
    )
    more = {"mlp": "optimizer.max_iter=2", "kmeans": "model.elbow=0", "pca": "model.n_components=1"}
    run = trained(f"model={model} {TWO} data.split=[1,0,0] {more.get(model, '')}", frame)
    assert run.pipeline.encoder.is_sparse
    cli("export run=run out=model.onnx")
    assert_same(scored("model.onnx", frame[:50]), run.outputs(frame[:50]))


@slow
@pytest.mark.parametrize(
    "model", ["logistic", "mlp optimizer.max_iter=2", "cnn optimizer.max_iter=2"]
)
def test_images(cli, model):
    from sklearn.datasets import load_digits

    cli(f"train data=digits model={model} out=run")
    cli("export run=run out=model.onnx")
    images = load_digits().images[:9]
    labels, *shares = onnxruntime.InferenceSession("model.onnx").run(None, {"pixels": images})
    assert labels.tolist() == thetalab.load("run").predict(images).tolist()
    np.testing.assert_allclose(
        np.transpose(shares), thetalab.load("run").predict_proba(images), atol=1e-5
    )


def test_what_differs_or_cannot_be_traced_is_refused(cli, trained, monkeypatch):
    run = trained(f"model=linear {NUMBER} data.features=[area]")
    model = to_onnx(run)
    with torch.no_grad():
        run.module_.weight *= 1.001
    with pytest.raises(UserError, match=r"'prediction' would be .* where predict gives"):
        check(run, model)
    monkeypatch.setattr(Linear, "predict", lambda self, x: x[:, 0] if x.sum() > 0 else x[:, 1])
    assert "model=linear cannot be exported" in cli("export run=run out=m.onnx", status=1).err
    assert not Path("m.onnx").exists()


def test_refusals(cli, trained, monkeypatch):
    frame = houses(60, seed=0).assign(notes=[f"a house with {i} doors" for i in range(60)])
    trained(f"model=svm model.kernel=string {TWO}", frame[["notes", "sold"]])
    Path("data.onnx").symlink_to("houses.csv")
    Path("weights.onnx").hardlink_to("run/model.safetensors")
    for out, cause in [
        ("m.onnx", "as substrings cannot be exported: 'notes'"),
        ("houses.csv", "ends in .onnx"),
        ("data.onnx", "is data"),
        ("weights.onnx", "belongs to a run"),
    ]:
        assert cause in cli(f"export run=run out={out}", status=1).err
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "the onnx extra" in cli("export run=run out=m.onnx", status=1).err


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tags_are_found_however_the_list_is_written(cli, trained):
    random, worth = np.random.default_rng(0), {"wifi": 1, "Café bar": 10, "c++": 100, "wifi 6": 1e3}
    lists = [random.choice([*worth], random.integers(4), replace=False) for _ in range(60)]
    prices = [sum(map(worth.get, tags)) for tags in lists]
    frame = pd.DataFrame({"has": [*map(";".join, lists)], "price": prices})
    trained(f"model=linear model.l2=0 {NUMBER}", frame)
    cli("export run=run out=model.onnx")
    cells = {"wifi 6": 1e3, " CAFÉ  BAR | wifi;wifi": 11, "['c++', 'wifi']": 101, "c;no wifi": 0}
    found = scored("model.onnx", pd.DataFrame({"has": [*cells, ""]}))["prediction"]
    assert found == pytest.approx([*cells.values(), 0], abs=1e-6)


@slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_codes_mean_what_the_training_file_declared(cli):
    frame = pd.DataFrame({"area": [1.0, 2, 3, 8] * 12, "age": [20.0, 30, 40] * 16})
    frame["price"] = frame.age + frame.area.map({1: 100, 2: 500, 3: 200, 8: 0})
    labels = {"area": {1: "north", 2: "south", 3: "east"}}
    missing = {"area": [{"lo": 7, "hi": 9}], "age": [{"lo": -9, "hi": -1}, 99]}
    pyreadstat.write_sav(frame, "t.sav", variable_value_labels=labels, missing_ranges=missing)
    cli(f"train model=linear model.l2=0 data.path=t.sav {NUMBER} data.split=[1,0,0] out=run")
    cli("export run=run out=model.onnx")
    later = pd.DataFrame({"area": ["1", " 2.0", "East", "9"], "age": [25.0, 99, -2, 25]})
    expected = pytest.approx([125, 530, 230, 25])
    assert scored("model.onnx", later)["prediction"] == expected
    assert thetalab.load("run").predict(later) == expected
