"""A table of messages, and which of them are spam by their folders' names or their labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thetalab.data.columns.cells import MISSING_MARKS, as_text, read_labels
from thetalab.data.columns.numbers import TRUTH
from thetalab.data.table import Cells, Table, fold
from thetalab.data.target import FEW_CLASSES, USUAL_NAMES, Label
from thetalab.errors import UserError, listing, quoted

CLASSES = ("ham", "spam")
SPAM = {"spam", "junk", "垃圾", "垃圾邮件", "垃圾短信"}
HAM = {"ham", "notspam", "nonspam", "nospam", "notjunk", "good", "legit", "legitimate", "正常"}
INBOX = {"inbox", "inbox.mbox"}  # ham beside other folders; alone, it is mail yet to be sorted
# These say nothing about the class in 20030228_easy_ham.tar.bz2, Junk E-mail or is_spam.
FILLERS = {"easy", "hard", "is", "e", "mail", "email", "messages", "train", "test"}
FILLERS |= {"mbox", "mbx", "sbd", "txt", "tar", "tgz", "gz", "bz", "xz", "zip"}
LABEL_NAMES = USUAL_NAMES | {"category", "type", "v1", "spam/ham", "ham/spam"}


@dataclass
class Messages(Table):
    """`message_parts` are the columns of text, and `target` is the label."""

    kind = "message"
    message_parts: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, table: Table, parts: list[str]) -> "Messages":
        kept = {field.name: getattr(table, field.name) for field in fields(Table) if field.init}
        return cls(**kept, message_parts=parts)

    def in_order(self, classes: list[Label]) -> list[Label]:
        return spam_last(classes)


def joined(table: Table, parts: list[str]) -> Cells:
    texts = [as_text(table[name]) for name in parts]
    return texts[0] if len(texts) == 1 else pc.binary_join_element_wise(*texts, "\n")


def named_class(name: str) -> int | None:
    """1 if a name or label means spam, and 0 if it means ham."""
    bare = "".join(word for word in re.findall(r"[^\W\d_]+", fold(name)) if word not in FILLERS)
    return 1 if bare in SPAM else 0 if bare in HAM else None


def is_spam(label: Label) -> int | None:
    """As `named_class`, for labels that may also be flags: 1 or 0, yes or no."""
    flag = (TRUTH | {"-1": 0, "+1": 1}).get(fold(str(label)))
    return named_class(str(label)) if flag is None else int(flag)


def labels_of_places(places: Sequence[tuple[str, ...]]) -> list[str]:
    """Each place is a list of folder names, of which the outermost that names a class counts.

    The folders that hold everything count only if no other does, since a corpus may be `spam/`.
    """
    shared = [n[0] for n in takewhile(lambda n: len(set(n)) == 1, zip(*places, strict=False))]

    def first(names: Sequence[str], inbox: int | None) -> str:
        kinds = (inbox if fold(name) in INBOX else named_class(name) for name in names)
        return next((CLASSES[kind] for kind in kinds if kind is not None), "")

    labels = {place: first(place[len(shared) :], 0) for place in set(places)}
    if not any(labels.values()):
        return [first(shared[::-1], None)] * len(places)
    return [labels[place] for place in places]


def label_column(table: Table, names: list[str], required: bool) -> str | None:
    """The column among `names` that says which messages are spam, if that is plain."""

    def plainness(name: str) -> int:
        labels, codes = read_labels(table, name)
        counts = np.bincount(codes) * [label.casefold() not in MISSING_MARKS for label in labels]
        if not counts.any() or len(labels) > FEW_CLASSES:
            return 0
        in_words, as_flags = (
            counts[[meaning(label) is not None for label in labels]].sum() / counts.sum()
            for meaning in (named_class, is_spam)
        )
        named = fold(name) in LABEL_NAMES or named_class(name) is not None
        if in_words > 0.5:
            return 4 + named
        return 3 if named else 2 if as_flags == 1 else int(required and len(names) == 1)

    ranks = {name: plainness(name) for name in names}
    best = [name for name, rank in ranks.items() if rank and rank == max(ranks.values())]
    # A column of 0 and 1 with no telling name may be any flag, unless it is the only choice.
    if len(best) == 1 and (ranks[best[0]] > 2 or len(names) == 1):
        return best[0]
    if required:
        raise UserError(
            f"Say which column of {table.source} tells spam from ham, with data.target=NAME. "
            f"Its columns are {listing(table.columns, 30)}."
        )
    return None


def in_terms_of(classes: Sequence[Label] | None, table: Table, name: str) -> Cells:
    """The column's labels as training spelled them, so that 1 and spam are one class."""
    labels, codes = read_labels(table, name)
    meant = [is_spam(label) for label in labels]
    if named_class(name) == 0 and not any(named_class(label) is not None for label in labels):
        table.note(f"A yes or 1 in {quoted(name)} is taken to mean ham.")
        meant, classes = [kind if kind is None else 1 - kind for kind in meant], classes or CLASSES
    in_words = [kind for kind in map(named_class, labels) if kind is not None]
    if len(in_words) > len(set(in_words)):  # such as easy_ham and hard_ham, or a stray "ham."
        classes = classes or CLASSES
    if classes is None or len(classes) != 2 or is_spam(classes[1]) != 1:
        return table[name]
    spelled = [
        old if new is None else str(classes[new]) for old, new in zip(labels, meant, strict=True)
    ]
    return pa.chunked_array([pa.array(spelled, pa.string()).take(codes)])


def spam_last(classes: list[Label]) -> list[Label]:
    """Precision, recall and thresholds are about the second of two classes."""
    swapped = len(classes) == 2 and (is_spam(classes[0]) == 1 or is_spam(classes[1]) == 0)
    return classes[::-1] if swapped else classes
