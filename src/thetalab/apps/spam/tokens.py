"""From a message to its words, with links, addresses, numbers and amounts in one form each."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

from thetalab.apps.spam.mime import MAX_MESSAGE_CHARACTERS
from thetalab.data.columns.tokens import UNSPACED
from thetalab.errors import unknown

NO_SPACES = UNSPACED + "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # also Thai, Lao, Burmese, Khmer
RUN = re.compile(f"[{NO_SPACES}]")

CHUNK = re.compile(rf"[{NO_SPACES}]+|[^\s{NO_SPACES}]+")
LINK = re.compile(r"(?:(?:https?|ftp)://(?:www\.)?|\bwww\.)([a-z0-9.-]*)[!-~]*", re.IGNORECASE)
ADDRESS = re.compile(r"(?<![\w.+=-])[\w.+=-]++@([\w-]++(?:\.[\w-]++)++)")
LETTERS = re.compile(r"(?:[^\W\d_]|[\u0300-\u036f\u0900-\u0dff])++")  # \w lacks vowel signs
NUMBER, DIGIT = re.compile(r"\d++(?:[.,]\d++)*+"), re.compile(r"\d")
# Currency signs become one. Spam hides words with the characters that show as nothing.
SIGNS = dict.fromkeys(map(ord, "£¢¥€₹₽₩₺₪₫₱₿"), "$")
SIGNS |= dict.fromkeys(map(ord, "\xad\u200b\u200c\u200d\u2060\ufeff"), "")
LONGEST_CHUNK, LONGEST_WORD, GRAM_LENGTHS = 200, 40, range(1, 5)


def chunks(text: str) -> list[str]:
    """What stands between spaces. Most chunks recur, and so are worked on once."""
    text = text[:MAX_MESSAGE_CHARACTERS]
    return text.split() if text.isascii() else CHUNK.findall(text)


@cache
def stemmer(language: str | None) -> Callable[[str], str]:
    if language is None:
        return str
    import Stemmer

    if language not in Stemmer.algorithms():
        raise unknown("language in data.stem", language, Stemmer.algorithms())
    return Stemmer.Stemmer(language, 0).stemWord


def words(chunk: str, bare: bool, fold_case: bool, stem: Callable[[str], str]) -> list[str]:
    """`bare` words are the course's. Others keep punctuation, hosts and the shape of numbers."""
    if RUN.match(chunk):  # no space shows where its words end, so pairs of characters stand in
        return [chunk[start : start + 2] for start in range(max(1, len(chunk) - 1))]
    chunk = chunk[:LONGEST_CHUNK]  # so that no pattern below meets a long text
    if not chunk.isascii():
        chunk = unicodedata.normalize("NFKC", chunk).translate(SIGNS)
    if fold_case:
        chunk = chunk.casefold()
    if chunk.isalpha():
        return [stem(chunk)[:LONGEST_WORD]]
    chunk = LINK.sub(" httpaddr " if bare else r" httpaddr \1 ", chunk)
    chunk = ADDRESS.sub(" emailaddr " if bare else r" emailaddr \1 ", chunk)
    if bare:
        chunk = NUMBER.sub(" number ", chunk).replace("$", " dollar ")
        return [stem(word)[:LONGEST_WORD] for word in LETTERS.findall(chunk)]
    chunk = LETTERS.sub(lambda letters: stem(letters[0]), DIGIT.sub("0", chunk))
    return [word[:LONGEST_WORD] for word in chunk.split()]


def grams(word: str) -> list[str]:
    """Character n-grams, in which a space marks the edge of the word."""
    word = word if RUN.match(word) else f" {word} "
    return [word[start : start + n] for n in GRAM_LENGTHS for start in range(len(word) - n + 1)]
