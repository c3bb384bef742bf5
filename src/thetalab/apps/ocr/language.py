"""The characters that can be read, random words of them, and what English makes likely."""

import math
import random
import string
from dataclasses import dataclass
from functools import cache

import numpy as np

LETTERS_AND_DIGITS = string.digits + string.ascii_uppercase + string.ascii_lowercase
MARKS = ".,-':/&!?()"
ALPHABET = LETTERS_AND_DIGITS + MARKS
#: The classifier's extra class: half a character, two of them, or no text at all.
REJECT = len(ALPHABET)

# Roughly as common as in English, but flatter. With no real words, no vocabulary can be learned.
_LETTERS = string.ascii_lowercase * 2 + "eeeeaaatttooiiinnssrrrllhdcum"
#: Codes 0 to 25 are the letters. This one stands before a word's first letter and after its last.
EDGE = 26
ORDER = 4
SHAPE = (EDGE + 1,) * ORDER
#: The codes of the last letters, before a word's first.
START = (EDGE,) * (ORDER - 1)
_WORDS, _DISCOUNT = 40_000, 0.9
#: The chance of a letter that follows no rule, as in names, and a usual letter's cost in nats.
_ODD, _USUAL = 0.002, 2.6


def random_word(rng: random.Random, case: str, length: int) -> str:
    """Letters in a case (upper, lower or title), or else digits."""
    if rng.random() < 0.12:
        return "".join(rng.choices(string.digits, k=min(length, 6)))
    return getattr("".join(rng.choices(_LETTERS, k=length)), case)()


def random_case(rng: random.Random) -> str:
    return rng.choices(("upper", "title", "lower"), (4, 3, 2))[0]


def punctuated(rng: random.Random, word: str) -> str:
    """The word, now and then with a mark after it or inside it."""
    chance = rng.random()
    if chance < 0.1:
        return word + rng.choice("..,,:!?)")
    if chance < 0.16 and len(word) > 2:
        at = rng.randrange(1, len(word))
        return word[:at] + rng.choice("..--''/:&") + word[at:]
    if chance < 0.19:
        return rng.choice(("&", "-", "(" + word))
    return word


@dataclass(frozen=True)
class Spelling:
    """A letter model, and the weight that it has beside the classifiers."""

    log_chances: np.ndarray
    weight: float

    def after(self, recent: tuple[int, ...], character: str) -> tuple[float, tuple[int, ...]]:
        """What a character adds to a reading's score, and the last codes with it.

        A usual letter adds nothing, so that no length is favoured, nor letters over digits.
        """
        code = ord(character.lower()) - ord("a") if character.isalpha() else EDGE
        if code == EDGE and recent == START:
            return 0, START
        codes = (*recent, code)
        chance = math.exp(self.log_chances.item(codes)) + _ODD
        return self.weight * (math.log(chance) + _USUAL), START if code == EDGE else codes[1:]


@cache
def vocabulary() -> tuple[list[str], list[float]]:
    """pyspellchecker's commonest words, with weights far flatter than their counts in speech."""
    from spellchecker import SpellChecker  # a run stores what it learned, so reading needs none

    counts = SpellChecker().word_frequency.dictionary
    plain = (word for word in counts if len(word) > 1 and not word.strip(string.ascii_lowercase))
    words = sorted(plain, key=lambda word: (-counts[word], word))[:_WORDS]
    return words, [counts[word] ** 0.35 for word in words]


def letter_model(words: list[str], weights: list[float]) -> np.ndarray:
    """log P(last code | the codes before), of SHAPE, by interpolated absolute discounting."""
    gap = chr(ord("a") + EDGE)
    text = "".join(gap * (ORDER - 1) + word + gap for word in words)
    codes = np.frombuffer(text.encode(), np.uint8) - ord("a")
    # An n-gram that ends in the padding before a word gets no weight.
    each = np.concatenate(
        [[0] * (ORDER - 1) + [w] * (len(word) + 1) for word, w in zip(words, weights, strict=True)]
    )
    counts = np.zeros(SHAPE)
    runs = np.lib.stride_tricks.sliding_window_view(codes, ORDER)
    np.add.at(counts, tuple(runs.T), each[ORDER - 1 :])
    chances, usual = np.full(EDGE + 1, 1 / (EDGE + 1)), np.mean(weights)
    for forgotten in reversed(range(ORDER)):
        seen = counts.sum(tuple(range(forgotten))) + 1e-9
        kept = np.maximum(seen - _DISCOUNT * usual, 0) / seen.sum(-1, keepdims=True)
        chances = kept + (1 - kept.sum(-1, keepdims=True)) * chances
    return np.log(chances)
