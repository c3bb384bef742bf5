"""Lists of tags: which columns are such, and the features that they become."""

import json
import random

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import MultiLabelBinarizer

from thetalab.data import Encoder, as_table

TAGS = ["air con", "garden", "gym", "kids' club", "pool", "wifi"]
DRAW = random.Random(0)
LISTS = [DRAW.sample(TAGS, DRAW.randint(0, 4)) for _ in range(80)]
EXPECTED = MultiLabelBinarizer().fit_transform(LISTS)
SPELLINGS = {mark: mark.join for mark in (";", "|", ", ", ",", " ; ", "/", "、")} | {
    "sorted": lambda tags: ", ".join(sorted(tags)),
    "closed": lambda tags: "".join(f"{tag};" for tag in tags),
    "python": str,
    "tuple": lambda tags: str(tuple(tags)) if tags else "",
    "numpy": lambda tags: str(np.array(tags)),
    "json": json.dumps,
    "postgres": lambda tags: "{" + ",".join(f'"{t}"' if " " in t else t for t in tags) + "}",
}


def frame_of(cells):
    return pd.DataFrame({"x": cells, "y": range(len(cells))})


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_tag_is_a_feature(load, spelling):
    dataset = load(frame_of([*map(SPELLINGS[spelling], LISTS)]).to_csv(index=False))
    assert dataset.encoder.feature_names == [f"x={tag}" for tag in TAGS]
    np.testing.assert_array_equal(dataset.parts["train"].x, EXPECTED)
    assert any("each tag is a feature" in note for note in dataset.notes)


@pytest.mark.parametrize("name", ["t.parquet", "t.json"])
def test_cells_that_are_lists_agree_with_every_usual_spelling(load, tmp_path, name):
    frame, path = frame_of(LISTS), tmp_path / name
    frame.to_parquet(path) if name == "t.parquet" else frame.to_json(path, orient="records")
    encoder = Encoder.from_json(json.loads(json.dumps(load(path).encoder.to_json())))
    for spell in (list, set, str, ";".join, lambda tags: " | ".join(tags).upper()):
        table = as_table(frame_of([*map(spell, LISTS)]))
        np.testing.assert_array_equal(encoder.encode(table), EXPECTED)


def test_a_tag_may_hold_a_comma(load):
    people = ["Doe, Jane", "Li, Wei", "Roe, Max"]
    lists = [DRAW.sample(people, DRAW.randint(1, 3)) for _ in range(30)]
    for spell in ("; ".join, str):
        encoder = load(frame_of([*map(spell, lists)]).to_csv(index=False)).encoder
        assert encoder.columns[0].tags == people


def test_unseen_and_repeated_tags_add_nothing(column):
    encoder = column(["red|big", "red|small", "blue|big", "blue|small"] * 3).encoder
    table = as_table({"x": ["red|red|soft", None]})
    assert encoder.encode(table).tolist() == [[0, 0, 1, 0], [0, 0, 0, 0]]
    assert "'soft'" in table.notes[0]


def test_the_type_can_be_given(column):
    assert column(["a, b", "c, d"], types={"x": "tags"}).encoder.columns[0].tags == [*"abcd"]


FIRST, LAST = ["John", "Mary", "Ann", "Wei", "James"], ["Smith", "Li", "Jones", "Roe", "James"]
PLACES = ["Paris, France", "Lyon, France", "France", "Rome, Italy", "Milan, Italy", "Singapore"]
PLACES += ["Austin, Texas, USA", "Dallas, Texas, USA", "Texas, USA", "Paris, Texas, USA"]
WORDS = ["the", "food", "was", "good", "but", "slow", "and", "we", "will", "not", "come", "again"]


def words(count):
    return " ".join(DRAW.choices(WORDS, k=count))


OTHERS = {
    "names": lambda: f"{DRAW.choice(LAST)}, {DRAW.choice(FIRST)}" + DRAW.choice(["", "", ", Jr"]),
    "places": lambda: DRAW.choice(PLACES),
    "addresses": lambda: f"{DRAW.randint(1, 40)} {DRAW.choice(LAST)} St, {DRAW.choice(PLACES)}",
    "prose": lambda: f"{words(4)}, {words(3)}; {words(5)}",
    "amounts": lambda: f"{int(10 ** DRAW.uniform(1, 8)):,}",
    "decimals": lambda: f"{DRAW.randint(0, 50) / 10:g}".replace(".", ","),
    "points": lambda: f"{DRAW.randint(0, 9) / 2};{DRAW.randint(0, 9) / 2}",
    "dates": lambda: f"{DRAW.randint(1, 28)}/{DRAW.randint(1, 12)}/2020",
    "paths": lambda: "/".join(["home", DRAW.choice(FIRST), *WORDS[: DRAW.randint(0, 3)]]),
    "vectors": lambda: str(DRAW.choices(range(9), k=5)),
    "objects": lambda: json.dumps({"a": DRAW.choice(FIRST), "b": DRAW.choice(LAST)}),
}


@pytest.mark.parametrize("kind", OTHERS)
def test_other_cells_with_separators_are_no_tags(load, kind):
    DRAW.seed(kind)
    frame = frame_of([OTHERS[kind]() for _ in range(150)])
    assert load(frame.to_csv(index=False)).encoder.columns[0].kind != "tags"
