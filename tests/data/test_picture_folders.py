"""Parts, wrappers and pictures without labels, in folders as they are downloaded."""

import pandas as pd
import pytest
from PIL import Image

from thetalab.data import DataOptions, read_table


@pytest.fixture
def tree(tmp_path):
    """Two pictures in each folder."""

    def make(*folders, root="my set (1)"):
        for folder in folders:
            (place := tmp_path / root / folder).mkdir(parents=True, exist_ok=True)
            for n in (0, 1):
                Image.new("L", (4, 4), n + 200 * folder.endswith("b")).save(place / f"{n}.png")
        return tmp_path / root

    return make


def classes(table):
    return "".join(sorted(set(table["label"].to_pylist())))


@pytest.mark.parametrize(
    ("train", "other", "part"),
    [
        ("Training", "Testing", "test"),
        ("TRAIN", "Valid", "val"),
        ("archive/seg_train/seg_train", "archive/seg_test/seg_test", "test"),
        ("archive/data/training_set", "archive/data/validation_set", "val"),
        ("TrainImages", "testset", "test"),
        ("train/train2017", "val2017", "val"),
    ],
)
def test_parts_are_found_by_their_usual_names(tree, train, other, part):
    root = tree(*(f"{folder}/{name}" for folder in (train, other) for name in "ab"), "__MACOSX/a")
    (root / "README.txt").write_text("About")
    table = read_table(DataOptions(path=root))
    assert (len(table), classes(table)) == (4, "ab")
    assert {name: classes(own) for name, own in table.held_out.items()} == {part: "ab"}
    assert any(f"train from {root / train}" in note for note in table.notes)


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["car", "plane", "train"], "carplanetrain"),
        (["car/old", "train/old", "train/new"], "cartrain"),
        (["steam_train", "toy_train"], "steam_traintoy_train"),
        (["test_tube", "train"], "test_tubetrain"),
        (["archive/all/car", "archive/all/train"], "cartrain"),
        (["train/car", "train/train", "test/car", "test/train"], "cartrain"),
        (["train"], "train"),
    ],
)
def test_a_class_may_be_called_train(tree, folders, expected):
    assert classes(read_table(DataOptions(path=tree(*folders)))) == expected


@pytest.mark.parametrize("loose", ["test", "test1/test1", "Test/unknown", "seg_pred/seg_pred"])
def test_pictures_without_labels_are_left_to_predict(tree, load, loose):
    root = tree("train/a", "train/b", loose)
    dataset = load(root, "class")
    assert list(dataset.parts) == ["train"] and dataset.encoder.classes == ["a", "b"]
    (path,) = dataset.unlabelled
    assert (root / loose).is_relative_to(path) and path != root


def test_later_every_picture_is_predicted_and_the_test_part_scored(tree, load, later):
    root = tree("x/Training/a", "x/Training/b", "x/Testing/b", "x/pred")
    encoder = load(root, "class").encoder
    table = later(encoder, root)
    assert len(encoder.encode(table)) == 8
    scored = table["image"].take(encoder.labelled(table)[0].rows).to_pylist()
    assert scored == ["x/Testing/b/0.png", "x/Testing/b/1.png"]


def test_the_printed_command_predicts_the_loose_pictures(tree, cli):
    root = tree("train/a", "train/b", "test")
    printed = cli(f"train 'data.path={root}' data.split=[1,0,0] 'out=my run'").out
    cli(printed.splitlines()[-1].replace("thetalab ", "", 1))
    assert pd.read_csv("test_predictions.csv")["image"].tolist() == ["0.png", "1.png"]
