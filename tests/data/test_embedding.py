"""features.pretrained, on a tiny network whose random weights stand in for the hub's."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import thetalab
from thetalab import tasks
from thetalab.data import DataOptions, load_dataset
from thetalab.errors import UserError
from thetalab.features import FeatureOptions
from thetalab.features.pretrained import FrozenNetwork
from thetalab.report.plots import gallery

timm = pytest.importorskip("timm")

TINY, SIDE = "test_resnet.r160_in1k", 72
TRAIN = f"train data.path=photos features.pretrained={TINY} data.image_size={SIDE} out=run"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves a seeded network, which it returns. `asked` lists the requests."""
    torch.manual_seed(0)
    network = timm.create_model(TINY).eval()
    save_file(network.state_dict(), tmp_path / "model.safetensors")
    network.asked = []

    def download(repository, name, revision):
        network.asked.append((repository, name))
        return tmp_path / name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    return network


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """42 noisy pictures, red or blue by their class, but for one in each folder."""
    random = np.random.default_rng(0)
    for part, count in (("train", 12), ("val", 5), ("test", 4)):
        for name, channel in (("red", 0), ("blue", 2)):
            (folder := tmp_path / "photos" / part / name).mkdir(parents=True)
            for number in range(count):
                pixels = random.integers(0, 100, (80, 90, 3), dtype=np.uint8)
                pixels[..., 2 - channel if (part, number) == ("val", 1) else channel] += 150
                Image.fromarray(pixels).save(folder / f"{number:02}.png")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "photos"


@pytest.fixture
def batches(monkeypatch):
    """The size of each batch that goes through the network."""
    sizes, own = [], FrozenNetwork.features_of
    monkeypatch.setattr(
        FrozenNetwork, "features_of", lambda self, x: sizes.append(len(x)) or own(self, x)
    )
    return sizes


def test_features_are_timms_own_of_the_files_at_the_networks_size(hub, photos):
    options = DataOptions(path="photos", image_size=SIDE)
    x = load_dataset(options, "classes", network=TINY).parts["test"].x
    files = sorted(photos.glob("test/*/*"))
    pixels = np.stack([Image.open(file).resize((SIDE, SIDE), Image.BILINEAR) for file in files])
    config = hub.pretrained_cfg
    given = torch.tensor((pixels / 255 - config["mean"]) / config["std"]).float()
    expected = hub.forward_head(hub.forward_features(given.permute(0, 3, 1, 2)), pre_logits=True)
    np.testing.assert_allclose(x, expected.detach(), atol=1e-5)
    assert hub.asked == [(f"timm/{TINY}", "model.safetensors")]


def test_a_run_sees_each_picture_once_and_predicts_offline(cli, hub, photos, batches, monkeypatch):
    drawn = []
    monkeypatch.setattr("thetalab.report.run.gallery", lambda *a: drawn.append(a) or gallery(*a))
    result = cli(f"{TRAIN} refit=true").result
    assert (sum(batches), max(batches), result["refit"]["rows"]) == (42, 8, 42)
    assert result["metrics"]["test"]["accuracy"] == 1
    assert not any("So few" in note or "resized" in note for note in result["notes"])
    ((pictures, _, titles),) = drawn
    looks = ["red" if row[::3].mean() > row[2::3].mean() else "blue" for row in pictures]
    assert len(looks) == 2 and looks == [title.split()[-1] for title in titles]

    monkeypatch.delattr("huggingface_hub.hf_hub_download")
    run = thetalab.load("run")
    assert list(run.predict("photos/test")) == ["blue"] * 4 + ["red"] * 4
    assert torch.equal(
        run.pipeline.encoder.columns[0].module.body.conv1[0].weight, hub.conv1[0].weight
    )
    assert run.pipeline.image_layout() is None

    stored = json.loads(Path("run/model.json").read_text())
    for name in (f"hf-hub:timm/{TINY}", f"local-dir:{photos}", str(photos), "resnet18.x"):
        stored["encoder"]["columns"][0]["network"] = name
        Path("run/model.json").write_text(json.dumps(stored))
        with pytest.raises(UserError, match="timm has no network"):
            thetalab.load("run")


def test_folds_share_the_features(cli, hub, photos, batches):
    cli(TRAIN.replace("train", "select", 1) + " model.l2=1,10")
    assert sum(batches) == 42


def test_copies_stay_in_one_part(hub, photos):
    for file in list(photos.glob("train/*/*")):
        shutil.copy(file, file.with_stem(f"{file.stem} again"))
    parts = load_dataset(DataOptions(path="photos/train"), "classes", network=TINY).parts
    assert not set(parts["train"].rows // 2) & set(parts["test"].rows // 2)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("model=cnn", "model=cnn works on pixels"),
        ("augment=flip", "augment works on pixels"),
        ("data.path=table.csv", "is for pictures"),
        ("features.pretrained=resnet_18", "timm has no network"),
        ("features.pretrained=3", "true or a network's name"),
    ],
)
def test_mistakes_are_named_before_any_download(cli, hub, photos, line, words):
    Path("table.csv").write_text("a,label\n" + "1,x\n2,y\n" * 9)
    assert words in cli(f"{TRAIN} {line}", 1).err
    assert not hub.asked


def test_weights_that_are_no_safetensors_are_refused(hub, tmp_path):
    torch.save(hub.state_dict(), tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=f"weights of {TINY} cannot be had"):
        FrozenNetwork.download(TINY)
    assert len(hub.asked) == 1


def test_a_plain_run_on_few_photographs_points_to_the_option_and_fetches_nothing(hub, photos):
    def advises(options):
        notes = tasks.load(tasks.Job("logistic", data=options))[1].notes
        return any("features.pretrained=true" in note for note in notes)

    assert advises(DataOptions(path="photos")) and not advises(DataOptions(name="digits"))
    assert not hub.asked


def test_rows_that_were_read_without_the_network_are_refused(photos):
    name, dataset = tasks.load(tasks.Job("logistic", data=DataOptions(path="photos")))
    with pytest.raises(UserError, match="change within a command"):
        job = tasks.Job("logistic", features=FeatureOptions(pretrained=TINY))
        tasks.task_named(name).start(job, dataset)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        "svm",
        "mlp",
        "kmeans model.n_clusters=2 refit=true",
        "pca",
        "anomaly",
        "auto optimizer.max_iter=2",
    ],
)
def test_every_kind_of_model_learns_from_them(cli, hub, photos, batches, model):
    data = "data.path=photos/train/red" if model == "anomaly" else ""
    cli(f"{TRAIN} model={model} {data}")
    assert sum(batches) == (12 if data else 42)
    said = thetalab.load("run").predict("photos/test")
    assert len(said) == 8 and not np.array_equal(said[0], said[-1])


@pytest.mark.slow
def test_a_diagnosis_shows_the_pictures(cli, hub, photos, batches):
    cli(TRAIN.replace("train", "diagnose", 1))
    page = next(Path("run").glob("*.html")).read_text()
    assert sum(batches) == 42 and "The worst validation rows" in page


@pytest.mark.slow
def test_a_run_resumes(cli, hub, photos, monkeypatch):
    whole = cli(TRAIN.replace("out=run", "out=whole")).result
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("thetalab.cli.train.save_pipeline", lambda *_: 1 / 0)
        cli(f"{TRAIN} checkpoint_seconds=0")
    cli("train resume=run")
    assert json.loads(Path("run/result.json").read_text())["metrics"] == whole["metrics"]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["folder", "grey array"])
def test_the_network_is_exported_with_the_model(cli, hub, photos, source):
    runtime = pytest.importorskip("onnxruntime")
    files = sorted(photos.glob("test/*/*"))
    x = np.stack([Image.open(file).resize((192, 192), Image.BILINEAR) for file in files])
    if source == "grey array":
        x = x[:, :20, :20, 0]
        np.savez("grey.npz", X=x, y=["blue"] * 4 + ["red"] * 4)
    cli(
        f"{TRAIN} data.image_size=192"
        + " data.path=grey.npz data.split=[1,0,0]" * (source != "folder")
    )
    cli("export run=run out=model.onnx")
    found = runtime.InferenceSession("model.onnx").run(["p_red"], {"pixels": x.astype(float)})[0]
    expected = thetalab.load("run").outputs("photos/test" if source == "folder" else "grey.npz")
    np.testing.assert_allclose(found, expected["p_red"], atol=1e-4)


@pytest.mark.slow
def test_the_default_network_knows_flowers(cli, reference_data):
    try:
        FrozenNetwork.download(FeatureOptions(pretrained=True).network)
    except UserError as error:
        pytest.skip(str(error))
    line = f"train data.path={reference_data / 'flowers'} features.pretrained=true out=run"
    assert cli(line).result["metrics"]["test"]["accuracy"] >= 0.92
