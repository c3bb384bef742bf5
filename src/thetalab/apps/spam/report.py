"""A spam filter's telling words and mistakes in the report, and its remedies in a diagnosis."""

from collections.abc import Iterator
from dataclasses import replace
from string import punctuation
from typing import cast

import numpy as np
import pyarrow as pa

from thetalab.apps.spam import tokens
from thetalab.apps.spam.column import Message, language
from thetalab.apps.spam.messages import Messages, joined
from thetalab.data import Table
from thetalab.data.columns.text import presence
from thetalab.diagnostics.study import Study
from thetalab.diagnostics.tuning import Probe, Tuning
from thetalab.errors import counted
from thetalab.report.page import Section, Subject, register
from thetalab.report.tables import Grid
from thetalab.tasks.classification import class_scores, decisions, score_method

MOST_WORDS, CANDIDATE_WORDS, FEWEST_MESSAGES = 20, 2000, 2
MOST_MISTAKES, SHOWN_CHARACTERS = 30, 300
EDGES = punctuation.replace("$", "") + "“”‘’«»…。、"


@register("message")
def sections(subject: Subject) -> Iterator[Section]:
    encoder = subject.dataset.encoder
    if isinstance(column := encoder.columns[0], Message) and encoder.classes:
        yield from _telling_words(subject, column)
        yield _mistakes(subject)


def _messages(subject: Subject, part: str) -> Messages:
    return cast(Messages, subject.dataset.tables[part])


def _score_name(subject: Subject) -> str:
    return "probability" if score_method(subject.pipeline.model) == "probabilities" else "score"


def _telling_words(subject: Subject, column: Message) -> Iterator[Section]:
    """Words are put to the model itself, so they are whole whatever its features are."""
    classes, y = subject.dataset.encoder.classes or [], subject.dataset.parts["train"].y
    has_word, words = _common_words(column, _messages(subject, "train"))
    if not words:
        return
    alone = Messages("words", {"word": pa.chunked_array([words])}, np.arange(len(words)))
    alone.message_parts = ["word"]
    scores = class_scores(subject.pipeline, column.encode(alone))
    seen = has_word.T @ np.eye(len(classes), dtype=np.int64)[y]
    header = ["word", _score_name(subject), *(f"in {label}" for label in classes)]
    for k in reversed(range(min(len(classes), 5))):
        best = np.argsort(-scores[:, k], kind="stable")[: min(MOST_WORDS, -(-len(words) // 2))]
        text = (
            f"Of the {len(words):,} commonest words, those that score highest as a whole message, "
            "with the number of training messages that have them."
        )
        if column.terms == "ngrams":
            text += " 0 stands for any digit, and $ for any currency sign."
        rows = [[words[j], scores[j, k], *seen[j].tolist()] for j in best]
        yield Section(f"Most telling words for {classes[k]}", text, table=Grid(header, rows))


def _common_words(column: Message, table: Table) -> tuple[np.ndarray, list[str]]:
    """Which message has which stem, and each stem's commonest spelling."""
    has_word, words = replace(column, stem=None).words(table)
    words, stem = [word.strip(EDGES) for word in words], tokens.stemmer(column.stem)
    has_stem, stems = presence([stem(word)] if word else [] for word in words)
    rarest_first = np.argsort(has_word.getnnz(axis=0), kind="stable").tolist()
    spelling = {stem(words[j]): words[j] for j in rarest_first}
    found = has_word @ has_stem
    messages = found.getnnz(axis=0)
    common = np.argsort(-messages, kind="stable")[:CANDIDATE_WORDS]
    common = common[messages[common] >= FEWEST_MESSAGES]
    return found[:, common], [spelling[stems[j]] for j in common]


def _mistakes(subject: Subject) -> Section:
    name, part = subject.held_out()
    dataset, classes = subject.dataset, subject.dataset.encoder.classes or []
    table = _messages(subject, next(k for k, own in dataset.scored_parts.items() if own is part))
    actual, predicted = np.asarray(part.y), decisions(subject.judge(part), part.x)
    sureness = class_scores(subject.judge(part), part.x)[np.arange(len(actual)), predicted]
    wrong = np.flatnonzero(actual != predicted)
    worst = wrong[np.argsort(-sureness[wrong], kind="stable")[:MOST_MISTAKES]]
    text = f"{len(wrong):,} of {counted(len(actual), f'{name} message')}."
    if not len(wrong):
        return Section("Misclassified messages", text)

    shown = table.take(worst)
    key = shown.ids[0] if shown.ids else "row"
    names = shown[key].to_pylist() if shown.ids else shown.row_numbers.tolist()
    texts = map(_excerpt, joined(shown, shown.message_parts).to_pylist())
    rows = [
        [which, classes[actual[row]], classes[predicted[row]], sureness[row], excerpt]
        for which, row, excerpt in zip(names, worst, texts, strict=True)
    ]
    text += " The surest mistakes come first, and may be wrong labels."
    header = [key, "actual", "predicted", _score_name(subject), "text"]
    return Section("Misclassified messages", text, table=Grid(header, rows))


def _excerpt(text: str) -> str:
    # Long words are cut, so that one link does not stretch the table.
    text = " ".join(w if len(w) <= 50 else w[:49] + "…" for w in text.split())
    return text if len(text) <= SHOWN_CHARACTERS else text[: SHOWN_CHARACTERS - 1] + "…"


class Normalisation(Tuning):
    @staticmethod
    def encodings(study: Study) -> Iterator[Probe]:
        options = study.job.data
        if options.messages:
            stems, folds = bool(language(options)), options.fold_case
            yield "No stemming" if stems else "Stemming", {"data.stem": not stems}
            yield "No case folding" if folds else "Case folding", {"data.fold_case": not folds}
