"""Choosing among a word's candidate cuts and characters, and preferring the user's words."""

import string
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from heapq import nlargest
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from thetalab.apps.ocr.language import ALPHABET, MARKS, REJECT, START, Spelling
from thetalab.apps.ocr.networks import STRIP_CAP
from thetalab.errors import UserError

_WIDEST, _MOST_SKIPPED = 2.4 * STRIP_CAP, 3
_CUT_WEIGHT, _DROP_COST = 0.6, 1.5
#: The paths that go on from each cut, and the characters that a spelling may choose among.
_BEAM, _RIVALS = 6, 5
HOPELESS = 6.0  # nats behind the best, which neither a spelling nor a second opinion makes up

# What came last: nothing, a first capital, a further one, a small letter, a digit or a mark.
_KINDS = ("", *[string.ascii_uppercase] * 2, string.ascii_lowercase, string.digits, MARKS)
_MEMBERS = [np.array([ALPHABET.index(character) for character in kind]) for kind in _KINDS[2:]]
_KINDS_OF = {one: [at for at, kind in enumerate(_KINDS) if one in kind] for one in ALPHABET}
_NEVER = np.inf
#: The cost in nats of one kind (column) after another (row). It tells O from 0, and I from l.
_COSTS = np.array(
    [
        [_NEVER, 0.0, _NEVER, 0.3, 0.7, 2.0],
        [_NEVER, _NEVER, 0.3, 0.3, 3.0, 2.0],
        [_NEVER, _NEVER, 0.0, 4.5, 4.0, 1.5],
        [_NEVER, 4.5, _NEVER, 0.0, 4.5, 1.5],
        [_NEVER, 3.5, _NEVER, 3.5, 0.0, 1.0],
        [_NEVER, 0.5, _NEVER, 0.5, 0.5, 2.0],
    ]
).tolist()
MOST_BYTES = 2**25
#: How many nats a listed word may lose to the best reading, for each character and at most.
_ALLOWANCE, _MOST_ALLOWANCE = 1.3, 8.0
_OTHER_CASE = np.array([ALPHABET.index(character.swapcase()) for character in ALPHABET])


@dataclass(frozen=True)
class Reading:
    text: str
    #: For each character, its edge in the lattice.
    edges: list[int]
    #: Without what a spelling adds.
    score: float


class _Path(NamedTuple):
    total: float  # the score, with what a spelling adds
    score: float
    text: str
    edges: tuple[int, ...]


@dataclass(frozen=True)
class Lattice:
    """Each edge joins two cuts, and may hold one character. Edges are in order of their starts."""

    starts: np.ndarray
    ends: np.ndarray
    #: The log-probability of each edge's cuts (e,), and of each class on it (e, REJECT + 1).
    prior: np.ndarray
    classes: np.ndarray

    def dropped(self) -> tuple[np.ndarray, np.ndarray]:
        """For each cut, the score of calling all before it clutter, and all after it."""
        each = self.classes[self.ends == self.starts + 1, REJECT] - _DROP_COST
        before = np.cumsum([0, *each])
        return before, before[-1] - before

    def behind(self) -> np.ndarray:
        """For each edge, by how much the best path through it trails the best of all."""
        gains = self.classes[:, :REJECT].max(1) + self.prior
        before, after = (scores.tolist() for scores in self.dropped())
        edges = [*zip(self.starts.tolist(), self.ends.tolist(), gains.tolist(), strict=True)]
        for start, end, gain in edges:
            before[end] = max(before[end], before[start] + gain)
        for start, end, gain in reversed(edges):
            after[start] = max(after[start], gain + after[end])
        through = np.array([before[start] + gain + after[end] for start, end, gain in edges])
        return through.max() - through

    def best(self, spelling: Spelling | None = None) -> Reading:
        """The likeliest characters, from one cut to a later one.

        Paths that end in the same kind of character and the same letters compete. With a spelling
        there are many such ends, and only the best at each cut go on.
        """
        before, after = self.dropped()
        ends = [{(0, START): _Path(score, score, "", ())} for score in before.tolist()]
        for start, edges in self._choices(spelling is not None).items():
            beam = nlargest(_BEAM, ends[start].items(), lambda one: one[1])
            if spelling:
                beam = [one for one in beam if one[1].total > beam[0][1].total - HOPELESS]
            for edge, choices in edges.items():
                paths = ends[self.ends[edge]]
                for ((kind, recent), path), (character, own, gain) in product(beam, choices):
                    if (cost := _COSTS[kind][own]) == _NEVER:
                        continue
                    bonus, now = spelling.after(recent, character) if spelling else (0, START)
                    total, rival = path.total + gain - cost + bonus, paths.get((own, now))
                    if rival is None or total > rival.total:
                        longer = path.text + character, (*path.edges, edge)
                        paths[own, now] = _Path(total, path.score + gain - cost, *longer)
        whole = [
            (path.total + rest, recent, rest, path)
            for paths, rest in zip(ends, after.tolist(), strict=True)
            for (kind, recent), path in paths.items()
            if kind
        ]
        floor = max(whole)[0] - HOPELESS
        _, rest, path = max(
            (total + (spelling.after(recent, " ")[0] if spelling else 0), rest, path)
            for total, recent, rest, path in whole
            if total > floor
        )
        return Reading(path.text, list(path.edges), path.score + rest)

    def _choices(self, spelt: bool) -> dict[int, dict[int, list[tuple[str, int, float]]]]:
        """By start and edge, the characters that have a chance, with their kinds and scores."""
        scores = self.classes[:, :REJECT] + self.prior[:, None]
        if spelt:
            chosen = np.argsort(-scores)[:, :_RIVALS]
        else:  # each kind's likeliest will do
            chosen = np.stack([members[scores[:, members].argmax(1)] for members in _MEMBERS], 1)
        gains = np.take_along_axis(scores, chosen, 1)
        behind = (self.behind() + scores.max(1))[:, None] - gains
        choices: dict[int, dict[int, list[tuple[str, int, float]]]] = defaultdict(dict)
        for edge, rank in np.argwhere(behind < HOPELESS).tolist():
            character, gain = ALPHABET[chosen[edge, rank]], gains.item(edge, rank)
            own = choices[self.starts.item(edge)].setdefault(edge, [])
            own += [(character, kind, gain) for kind in _KINDS_OF[character]]
        return choices


def candidate_edges(cuts: np.ndarray, chances: np.ndarray) -> tuple[np.ndarray, ...]:
    """The starts, ends and priors of the pairs of cuts that are worth classifying."""
    edges, places = [], cuts.tolist()
    cut, uncut = np.log(chances).tolist(), np.log(np.maximum(1 - chances, 1e-9)).tolist()
    for start in range(len(cuts) - 1):
        skipped = 0.0
        for end in range(start + 1, min(start + _MOST_SKIPPED + 2, len(cuts))):
            if end > start + 1 and (places[end] - places[start] > _WIDEST or skipped < -5):
                break
            edges.append((start, end, _CUT_WEIGHT * (skipped + cut[end])))
            skipped += uncut[end]
    return tuple(map(np.array, zip(*edges, strict=True)))


class WordList:
    """Case does not matter. Words with characters outside the alphabet are left out."""

    def __init__(self, words: Iterable[str]) -> None:
        by_length, known = defaultdict(list), set(ALPHABET)
        for word in sorted({word.lower().strip(MARKS) for word in words}):
            if word and known.issuperset(word):
                by_length[len(word)].append(list(map(ALPHABET.index, word)))
        if not by_length:
            raise UserError("The word list has no word in Latin letters and digits. Add some.")
        self._by_length = {n: np.array(codes, np.uint8) for n, codes in by_length.items()}

    @classmethod
    def read(cls, path: Path) -> "WordList":
        """From UTF-8 text, with white space between the words."""
        if not path.is_file():
            raise UserError(f"There is no word list {path}. Give a text file, a word to a line.")
        if path.stat().st_size > MOST_BYTES:
            raise UserError(f"{path} is over {MOST_BYTES >> 20} MB. Give a shorter word list.")
        try:
            return cls(path.read_text(encoding="utf-8-sig").split())
        except UnicodeDecodeError:
            raise UserError(f"{path} is not UTF-8 text. Save the word list as UTF-8.") from None

    def nearest(self, lattice: Lattice, free: Reading) -> Reading | None:
        """The likeliest listed word in the case of the free reading, unless it is far worse."""
        letters = lattice.classes[:, : len(ALPHABET)]
        gains = np.maximum(letters, letters[:, _OTHER_CASE]) + lattice.prior[:, None]
        length, found = len(free.text), None
        floor = free.score - min(_ALLOWANCE * length, _MOST_ALLOWANCE)
        for codes in (self._by_length.get(length + change) for change in (0, -1, 1, -2, 2)):
            if codes is not None and (better := _likeliest(lattice, gains, codes, floor)):
                found, floor = better, better.score
        if found is None or found.text == free.text.lower():
            return found and free
        capitals = sum(map(str.isupper, free.text))
        text = found.text.capitalize() if free.text[0].isupper() else found.text
        return Reading(text.upper() if 2 * capitals > length else text, found.edges, found.score)


def _likeliest(
    lattice: Lattice, gains: np.ndarray, codes: np.ndarray, floor: float
) -> Reading | None:
    """Of words of one length, the best above the floor. Scores only fall, so most drop out soon."""
    before, after = lattice.dropped()
    scores = np.repeat(before[:, None], len(codes), 1)  # (cuts, words)
    paths = np.zeros((len(before), len(codes), 0), np.int16)
    for position in range(codes.shape[1]):
        reached = np.full_like(scores, -np.inf)
        by = np.zeros(scores.shape, np.int16)
        for edge in np.flatnonzero(scores.max(1)[lattice.starts] > floor):
            score = scores[lattice.starts[edge]] + gains[edge, codes[:, position]]
            better = score > reached[lattice.ends[edge]]
            reached[lattice.ends[edge], better], by[lattice.ends[edge], better] = (
                score[better],
                edge,
            )
        alive = np.flatnonzero(reached.max(0) > floor)
        if not len(alive):
            return None
        codes, scores, by = codes[alive], reached[:, alive], by[:, alive]
        paths = np.concatenate([paths[lattice.starts[by], alive], by[..., None]], 2)
    totals = scores + after[:, None]
    cut, word = np.unravel_index(totals.argmax(), totals.shape)
    text = "".join(ALPHABET[code] for code in codes[word])
    best = Reading(text, paths[cut, word].tolist(), float(totals.max()))
    return best if best.score > floor else None
