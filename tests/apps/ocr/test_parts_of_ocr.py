"""Each step of the pipeline, given the truth in place of a trained network."""

import random
from itertools import combinations, pairwise, product

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from thetalab.apps.ocr import detection
from thetalab.apps.ocr.decoding import Lattice, WordList, candidate_edges
from thetalab.apps.ocr.language import (
    ALPHABET,
    EDGE,
    REJECT,
    START,
    Spelling,
    letter_model,
    vocabulary,
)
from thetalab.apps.ocr.lines import Line, cut_out
from thetalab.apps.ocr.networks import (
    DETECTED_CAP,
    STRIDE,
    STRIP,
    STRIP_CAP,
    ContextClassifier,
    Detector,
    packed_strips,
)
from thetalab.apps.ocr.recognition import Candidate, Word, without_overlaps
from thetalab.apps.ocr.scoring import word_scores
from thetalab.apps.ocr.segmentation import words_in
from thetalab.apps.ocr.synthesis.batches import Synthesiser
from thetalab.apps.ocr.synthesis.fonts import find_fonts, hold_out
from thetalab.apps.ocr.synthesis.glyphs import made_up
from thetalab.apps.ocr.synthesis.pages import Typesetter
from thetalab.apps.ocr.synthesis.painting import grey_backgrounds
from thetalab.apps.ocr.synthesis.scenes import scene
from thetalab.diagnostics.ceiling import Stage, ceiling_analysis
from thetalab.optim.muon import orthogonalised


@pytest.fixture(scope="module")
def fonts():
    return find_fonts(system=False)


def test_a_held_out_family_stays_out_in_every_style(fonts):
    train, held = hold_out(fonts, ["Computer Modern", "dejavu serif"])
    assert {font.family for font in held} == {"Computer Modern", "DejaVu Serif"}
    names = [font.path.name for font in train if font.path]
    assert len(names) > 8 and not any(name.startswith(("cm", "DejaVuSerif")) for name in names)


@pytest.mark.parametrize("stage", ["detector", "segmenter", "classifier", "context"])
def test_a_seed_decides_a_batch(fonts, stage):
    def batch(seed):
        return getattr(Synthesiser(fonts[:1], grey_backgrounds(2, 0), seed, 1), f"for_{stage}")(20)

    (x, y), again, other = batch(1), batch(1), batch(2)
    assert len(x) == len(y) == 20 and 0 <= x.min() < x.max() <= 1
    assert torch.equal(x, again[0]) and torch.equal(y, again[1]) and not torch.equal(x, other[0])


def test_a_pages_cuts_have_ink_between_them_and_none_beyond(fonts):
    for seed in range(10):
        page = Typesetter(fonts[:1], random.Random(seed)).page(1)
        (line,) = page.lines
        ink = (page.field[line.middle - 13 : line.middle + 13] > -0.5).any(0)
        assert not ink[: int(line.ends[0]) - 1].any() and not ink[int(line.ends[1]) + 2 :].any()
        for text, cuts in line.words:
            assert len(cuts) == len(text) + 1
            assert all(ink[round(left) : round(right) + 1].any() for left, right in pairwise(cuts))


def test_a_scenes_words_lie_in_it(fonts):
    one, again = scene(fonts, 3), scene(fonts, 3)
    assert one.image.tobytes() == again.image.tobytes() and one.words == again.words
    assert one.words and all(w.x + w.width <= 640 and w.y + w.height <= 480 for w in one.words)


@torch.no_grad()
def test_tiles_give_the_scores_of_the_whole_picture(monkeypatch):
    torch.manual_seed(0)
    detector = Detector(2).eval()
    pixels = np.random.default_rng(0).integers(256, size=(300, 410), dtype=np.uint8)
    whole = detection.window_scores(detector, pixels)
    monkeypatch.setattr(detection, "_TILE", 128)
    np.testing.assert_allclose(detection.window_scores(detector, pixels), whole, atol=1e-3)


def test_hits_along_a_slope_become_one_line():
    y, x = (np.mgrid[:30, :50] + 0.5) * STRIDE
    below = 40 + 0.1 * x - y
    hit = (np.abs(below) < 4) & (x > 20) & (x < 160)
    (line,) = detection.lines_in(np.stack([hit, below / DETECTED_CAP, np.full(x.shape, 0.2)]))
    np.testing.assert_allclose(line.points[:, 1], 40 + 0.1 * line.points[:, 0], atol=0.3)
    np.testing.assert_allclose(line.points[[0, -1], 0], [20, 160], atol=1)
    np.testing.assert_allclose(line.caps, DETECTED_CAP * np.exp(0.2))


def test_a_strip_is_level_and_keeps_colours_of_one_brightness_apart():
    y, x = np.mgrid[:200, :300] + 0.5
    band = np.abs(y - 60 - 0.2 * x) < 18 * 1.04**0.5
    pixels = np.where(band[..., None], (255, 0, 0), (0, 130, 0)).astype(np.uint8)
    line = Line(np.array([[50.0, 70], [250, 110]]), np.full(2, 36.0)).by_column()
    strip = cut_out(Image.fromarray(pixels), line)
    is_ink = (strip - strip[0, 0]).abs() > 0.3
    expected = (torch.arange(STRIP) + 0.5 - STRIP / 2).abs() < STRIP_CAP / 2
    assert torch.equal(is_ink, expected[:, None].expand_as(is_ink))


def test_columns_become_words_and_cuts():
    x = np.arange(80) + 0.5
    cut = np.exp(-0.5 * (x - np.array([10, 22.3, 34, 50, 66])[:, None]) ** 2).max(0)
    first, second = words_in(cut, 1.0 * (((x > 10) & (x < 34)) | ((x > 50) & (x < 66))))
    np.testing.assert_allclose([*first[0], *second[0]], [10, 22.3, 34, 50, 66], atol=0.2)


def lattice_of(count, beliefs):
    """Cuts of even chances. `beliefs` maps (start, end) to characters' probabilities."""
    starts, ends, prior = candidate_edges(10.0 * np.arange(count), np.full(count, 0.5))
    classes = np.full((len(starts), REJECT + 1), 1e-9)
    for row, edge in zip(classes, zip(starts, ends, strict=True), strict=True):
        for character, chance in beliefs.get(edge, {}).items():
            row[ALPHABET.index(character)] = chance
        row[REJECT] = max(1 - row.sum(), 1e-9)
    return Lattice(starts, ends, prior, np.log(classes))


@pytest.mark.parametrize("seed", range(10))
def test_the_best_reading_is_that_of_trying_every_choice_of_cuts(seed):
    rng = random.Random(seed)
    edges = {edge: (rng.choice("abcdef"), rng.random()) for edge in combinations(range(5), 2)}
    lattice = lattice_of(5, {edge: dict([belief]) for edge, belief in edges.items()})
    prior = dict(zip(zip(lattice.starts, lattice.ends, strict=True), lattice.prior, strict=True))
    before, after = lattice.dropped()

    def score(cuts):
        inner = sum(prior[edge] + np.log(edges[edge][1]) for edge in pairwise(cuts))
        return before[cuts[0]] + inner + after[cuts[-1]]

    best = max((cuts for n in range(2, 6) for cuts in combinations(range(5), n)), key=score)
    assert lattice.best().text == "".join(edges[edge][0] for edge in pairwise(best))


@pytest.mark.parametrize(("first", "last", "text"), [("B", "X", "BOX"), ("2", "7", "207")])
def test_neighbours_tell_a_letter_from_a_digit(first, last, text):
    beliefs = {(0, 1): {first: 1}, (1, 2): {"O": 0.5, "0": 0.5}, (2, 3): {last: 1}}
    assert lattice_of(4, beliefs).best().text == text


@pytest.fixture(scope="module")
def english():
    return Spelling(letter_model(*vocabulary()), 0.5)


def test_a_letter_model_has_the_chances_of_a_count_by_hand():
    chances = np.exp(letter_model(["ab", "ab", "ac"], [1, 1, 1]))
    np.testing.assert_allclose(chances.sum(-1), 1)
    # Of 9 codes, 2 are b and four differ. After a, b comes twice and c once.
    b = (2 - 0.9) / 9 + 4 * 0.9 / 9 / 27
    for _ in range(3):
        b = (2 - 0.9) / 3 + 2 * 0.9 / 3 * b
    assert chances[EDGE, EDGE, 0, 1] == pytest.approx(b)


@pytest.mark.parametrize(("doubt", "text"), [(0.4, "HOTEL"), (0.001, "HQTEL")])
def test_spelling_settles_doubt_and_leaves_a_sure_reading_alone(english, doubt, text):
    beliefs = {(at, at + 1): {letter: 1} for at, letter in enumerate("HOTEL")}
    lattice = lattice_of(6, beliefs | {(1, 2): {"O": doubt, "Q": 1 - doubt}})
    assert (lattice.best().text, lattice.best(english).text) == ("HQTEL", text)


@pytest.mark.parametrize("seed", range(5))
def test_the_best_spelling_is_that_of_trying_every_string(english, seed):
    rng = np.random.default_rng(seed)
    letters = [rng.choice([*"aeiotnsrlh"], 2, replace=False) for _ in range(4)]
    beliefs = [dict(zip(two, rng.dirichlet([1, 1]), strict=True)) for two in letters]

    def score(text):
        total, recent = sum(np.log(own[one]) for own, one in zip(beliefs, text, strict=True)), START
        for character in (*text, " "):
            bonus, recent = english.after(recent, character)
            total += bonus
        return total

    lattice = lattice_of(5, {(at, at + 1): own for at, own in enumerate(beliefs)})
    assert lattice.best(english).text == "".join(max(product(*letters), key=score))


@pytest.mark.parametrize("number", [1, 5])
def test_made_up_letters_have_their_holes_and_dots(number):
    glyphs = made_up(number).glyphs
    for character, pieces, holes in [
        ("B", 1, 2),
        ("o", 1, 1),
        ("i", 2, 0),
        ("S", 1, 0),
        ("8", 1, 2),
    ]:
        ink = glyphs[character].field > 0
        assert (ndimage.label(ink)[1], ndimage.label(~ink)[1] - 1) == (pieces, holes), character


@torch.no_grad()
def test_the_context_classifier_sees_the_neighbours_and_not_the_far_end():
    torch.manual_seed(0)
    context, strips = ContextClassifier(2).double().eval(), torch.rand(1, STRIP, 192).double()
    strips = strips.repeat(3, 1, 1)
    strips[1, :, 50:60], strips[2, :, 170:] = 0, 0
    logits = context(strips, torch.full((3, 1), 20.0).double(), torch.full((3, 1), 32.0).double())
    assert not torch.equal(logits[0], logits[1]) and torch.equal(logits[0], logits[2])


def with_learned_statistics(stage):
    torch.manual_seed(0)
    for norm in stage.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                values.data.uniform_(0.1, 0.5)
    return stage.double().eval()


@torch.no_grad()
def test_folded_layers_give_what_torchs_do():
    layers, x = with_learned_statistics(Detector(2)).layers, torch.rand(2, 1, 32, 48).double()
    torch.testing.assert_close(layers(x), torch.nn.Sequential(*layers)(x))


@torch.no_grad()
def test_strips_side_by_side_give_what_each_does_alone():
    context = with_learned_statistics(ContextClassifier(2))
    strips = [torch.rand(STRIP, width).double() for width in (32, 96, 2304, 16, 64)]
    together = [
        context.features(row, inside)[:, place.start // 2 : place.stop // 2]
        for row, inside, places in packed_strips(strips)
        for place in places
    ]
    torch.testing.assert_close(together, [context.features(strip[None]) for strip in strips])


def test_an_edge_is_as_far_behind_as_the_best_choice_of_cuts_with_it():
    rng = random.Random(0)
    lattice = lattice_of(5, {edge: {"a": rng.random()} for edge in combinations(range(5), 2)})
    edges = [*zip(lattice.starts, lattice.ends, strict=True)]
    gains = dict(zip(edges, lattice.prior + lattice.classes[:, ALPHABET.index("a")], strict=True))
    before, after = lattice.dropped()
    scores = {
        cuts: before[cuts[0]] + sum(map(gains.get, pairwise(cuts))) + after[cuts[-1]]
        for n in range(2, 6)
        for cuts in combinations(range(5), n)
    }
    through = [max(v for cuts, v in scores.items() if edge in pairwise(cuts)) for edge in edges]
    np.testing.assert_allclose(lattice.behind(), max(through) - np.array(through), atol=1e-9)


@pytest.mark.parametrize("size", [(640, 480), (2000, 1500)])
def test_every_height_of_text_has_a_scale_that_the_detector_learned(size):
    scales = np.array([level.width / size[0] for level in detection._pyramid(Image.new("L", size))])
    caps = np.geomspace(10, 0.9 * size[1], 200)
    assert np.abs(np.log(caps[:, None] * scales / DETECTED_CAP)).min(1).max() < 0.4


def test_a_word_list_settles_doubt_and_leaves_a_sure_reading_alone():
    beliefs = {(0, 1): {"C": 1}, (1, 2): {"a": 1}, (2, 3): {"l": 0.7, "t": 0.3}}
    lattice = lattice_of(4, beliefs)
    assert (free := lattice.best()).text == "Cal"
    assert WordList(["dog", "CAT", "cart"]).nearest(lattice, free).text == "Cat"
    assert WordList(["dog"]).nearest(lattice, free) is None


def test_of_overlapping_readings_the_better_stays():
    def at(y, text, merit):
        return Candidate(text, 1, merit, Line(np.array([[0.0, y], [90, y]]), np.full(2, 20.0)))

    found = [at(50, "worse", 1), at(53, "better", 2), at(80, "next", 0.5)]
    assert [candidate.text for candidate in without_overlaps(found)] == ["better", "next"]


def test_a_word_counts_once_and_only_in_its_place():
    truth = [Word(0, 0, 30, 10, "Exit"), Word(0, 50, 30, 10, "here")]
    found = [Word(2, 0, 30, 10, "EXIT")] * 2 + [Word(11, 50, 30, 10, "here")]
    scores = word_scores([found], [truth])
    assert list(scores.values()) == pytest.approx([0.4, 1 / 3, 1 / 2])


def test_an_update_keeps_its_directions_and_evens_their_sizes():
    matrix = torch.randn(6, 20, generator=torch.Generator().manual_seed(0))
    u, _, v = torch.linalg.svd(matrix := matrix * torch.logspace(0, -2, 6)[:, None], False)
    sizes = u.T @ orthogonalised(matrix) @ v.T
    assert (sizes - torch.eye(6)).abs().max() < 0.35
    assert (sizes - sizes.diag().diag()).abs().max() < 1e-3


def test_ceiling_analysis_of_a_pipeline_whose_errors_are_known():
    stages = [
        Stage("double", lambda n, _: 2 * n + (n < 3), lambda n: 2 * n),
        Stage("negate", lambda n, value: -value + (n == 9), lambda n: -2 * n),
    ]
    rows = ceiling_analysis(stages, iter(range(10)), lambda a, b: np.equal(a, b).mean())
    assert [row.stage for row in rows] == [None, "double", "negate"]
    assert [row.score for row in rows] == [0.6, 0.9, 1]
    assert [row.gain for row in rows[1:]] == pytest.approx([0.3, 0.1])
