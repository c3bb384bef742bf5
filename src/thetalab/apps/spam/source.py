"""What `data.messages` reads: raw mail, lists and ordinary tables, as a table of messages."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from email.message import Message as EmailMessage
from pathlib import Path
from typing import TypeGuard

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thetalab.apps.spam.column import language
from thetalab.apps.spam.mailboxes import MAILBOX, Found, Search, holds_mail
from thetalab.apps.spam.messages import (
    CLASSES,
    LABEL_NAMES,
    Messages,
    in_terms_of,
    is_spam,
    label_column,
    labels_of_places,
    named_class,
)
from thetalab.apps.spam.mime import (
    MAX_MESSAGE_CHARACTERS,
    Mail,
    read_mail,
    usual_headers,
    without_verdict,
)
from thetalab.data.columns.cells import as_text, mask
from thetalab.data.columns.infer import named_as_id
from thetalab.data.encoder import Encoder
from thetalab.data.options import DataOptions
from thetalab.data.readers import frames, read_by_format, read_path
from thetalab.data.readers.delimited import NONE, split_lines, usual_width
from thetalab.data.readers.header import names_above_text
from thetalab.data.readers.parts import part_named
from thetalab.data.readers.request import JUDGED_COLUMNS, Request, Top, is_figure
from thetalab.data.sources import Source
from thetalab.data.table import Cells, Table, fold
from thetalab.errors import UserError, counted, listing, quoted

MAIL_PARTS = ["subject", "sender", "body"]
TEXT_NAMES = {"text", "message", "messages", "body", "content", "sms", "email", "mail", "v2"}
WHAT_IS_NEEDED = (
    "a folder with raw messages in ham/ and spam/, or with ham.mbox and spam.mbox; an archive of "
    "such a folder; or a table with a column of labels and a column of text"
)
MOST_NAMED = 20
Item = str | bytes | EmailMessage


class MailSource(Source):
    def check(self, options: DataOptions) -> None:
        forms = {
            "messages": (options.messages in (None, "ngrams", "words"), "ngrams or words"),
            "stem": (isinstance(options.stem, str | bool | None), "a language, or false"),
            "fold_case": (options.fold_case in (True, False), "true or false"),
        }
        options.require(forms)
        if options.messages and (options.stream or options.derived):
            raise UserError(
                "data.stream and data.derived do not apply to messages. Leave them out."
            )
        if not options.messages and (language(options) != "english" or not options.fold_case):
            raise UserError("data.stem and data.fold_case are for training with experiment=spam.")

    def read(self, options: DataOptions, like: Encoder | None) -> Table | None:
        self.check(options)
        if _reads_messages(like) if like else options.messages:
            if options.path is None:
                raise UserError(f"There are no messages to read. Give data.path {WHAT_IS_NEEDED}.")
            return read_path(options, like, lambda request: read_messages(request, like))
        path = Path(options.path or "")
        if path.suffix.lower() == ".eml" or MAILBOX.fullmatch(path.name):
            raise UserError(f"{path} is mail, which only experiment=spam and its runs read.")
        return None

    def from_object(self, data: object, like: Encoder | None) -> Table | None:
        if not _reads_messages(like):
            return None
        if is_list(data):
            return of_list(data)
        table = frames.from_object(data)
        return of_rows(table, DataOptions(), like) if len(table) else table


def _reads_messages(like: Encoder | None) -> bool:
    return isinstance(like, Encoder) and like.whole_row == Messages.kind


def read_messages(request: Request, like: Encoder | None) -> Messages:
    path = request.path
    if not path.is_file() and not path.is_dir():
        raise UserError(f"{path} is not a file or folder. Save the messages to one.")
    if holds_mail(path):
        return _read_mail(request, like)
    usual = TEXT_NAMES | LABEL_NAMES | {"subject"}
    names = {name for name in request.names | usual if named_class(name) is None}
    table = read_by_format(replace(ProseRequest(**vars(request)), names=names))
    return of_rows(table, request.options, like)


def of_list(messages: Sequence[Item]) -> Messages:
    """Strings of text, or raw e-mails as bytes or `email` objects."""

    def mail(item: Item) -> Mail:
        if isinstance(item, str):
            return _from_cell(item)
        return read_mail(item.as_bytes() if isinstance(item, EmailMessage) else item)

    found = [Found((str(number),), 0, mail(item)) for number, item in enumerate(messages, start=1)]
    table = _table("The list", found, [])
    table.message_parts = MAIL_PARTS
    return table


def is_list(data: object) -> TypeGuard[Sequence[Item]]:
    return isinstance(data, list | tuple) and all(isinstance(item, Item) for item in data)


def _read_mail(request: Request, like: Encoder | None) -> Messages:
    search, root = Search(request), request.path
    if not (found := search.found):
        raise UserError(f"{root} holds no messages. Give data.path {WHAT_IS_NEEDED}.")
    # An mbox is a folder of messages, so its name counts as one.
    places = [
        (
            root.resolve().name,
            *(f.path if f.number or MAILBOX.fullmatch(f.path[-1]) else f.path[:-1]),
        )
        for f in found
    ]
    labels = labels_of_places(places)
    table = _table(str(root), found, labels)
    if search.strays:
        table.note(
            f"Skipped {counted(len(search.strays), 'file')} in {root} that "
            f"{'is' if len(search.strays) == 1 else 'are'} not mail: {listing(search.strays, 5)}."
        )
    table.message_parts = _chosen(table, MAIL_PARTS, request.options, like) or [
        part for part in MAIL_PARTS if part not in map(fold, request.options.drop)
    ]
    if like is not None:
        if table.target:
            table.columns["label"] = in_terms_of(like.classes, table, "label")
        return table

    counts = Counter(labels)
    if missing := [kind for kind in CLASSES if not counts[kind]]:
        raise UserError(
            f"None of the {counted(len(found), 'message')} in {root} is in a folder or mbox named "
            f"{' or '.join(missing)}. Training needs both kinds. Give data.path {WHAT_IS_NEEDED}."
        )
    table.note(f"Read {counts['ham']:,} ham and {counts['spam']:,} spam messages from {root}.")
    return _with_ready_parts(table, found)


def _table(source: str, found: list[Found], labels: list[str]) -> Messages:
    columns = {"message": [one.name for one in found]}
    columns |= {key: [getattr(one.mail, key) for one in found] for key in [*MAIL_PARTS, "problem"]}
    if any(labels):
        columns["label"] = labels
    cells = {key: _cells(texts) for key, texts in columns.items()}
    table = Messages(
        source, cells, np.arange(1, len(found) + 1), ids=["message", "subject", "problem"]
    )
    table.target = "label" if any(labels) else None
    if faulty := [f"{one.name!r} ({one.mail.problem})" for one in found if one.mail.problem]:
        more = f"; and {len(faulty) - MOST_NAMED:,} more" if len(faulty) > MOST_NAMED else ""
        table.note(
            f"Kept what could be read of {counted(len(faulty), 'malformed message')}: "
            f"{'; '.join(faulty[:MOST_NAMED])}{more}."
        )
    return table


def _cells(texts: list[str]) -> Cells:
    return pa.chunked_array([texts], pa.string())


def _with_ready_parts(table: Messages, found: list[Found]) -> Messages:
    """Folders named train, val and test divide the messages, as they do images."""
    parts = np.array([next(filter(None, map(part_named, f.path[:-1])), "") for f in found])
    if "" in parts or "train" not in parts:
        return table
    tables = {str(part): table.take(np.flatnonzero(parts == part)) for part in np.unique(parts)}
    table.note("The messages are divided into parts by their folders' names.")
    return replace(tables.pop("train"), held_out={**tables})


def of_rows(table: Table, options: DataOptions, like: Encoder | None) -> Messages:
    """An ordinary table, with its label and its text found."""
    roles = [options.weight, options.group, options.time, *options.drop]
    aside = {table.find(name) for name in roles if name}
    names = [name for name in table.columns if name not in aside]
    target: str | None = None
    if options.target:
        target = table.resolve(options.target, "target")
    elif like and like.layout.has_header and table.layout.has_header:
        target = table.find(like.target or "")
    names = [name for name in names if name != target]
    if not names:
        raise UserError(f"{table.source} has no column of text; it has {listing(table.columns)}.")
    parts = _chosen(table, names, options, like) or _text_columns(table, names)
    if target is None:
        others = [name for name in names if name not in parts and not named_as_id(name)]
        if (target := label_column(table, others, required=like is None)) and like is None:
            table.note(
                f"Column {quoted(target)} is taken as the label; data.target chooses another."
            )

    columns = table.columns | {name: _as_read(name, table[name]) for name in parts}
    if target:
        columns[target] = in_terms_of(like.classes if like else None, table, target)
    ids = []
    if like is not None:
        ids = [name for name in names if named_as_id(name) and name not in parts][:1] or ["row"]
        columns.setdefault(ids[0], pa.chunked_array([table.row_numbers]))
    return Messages.of(replace(table, columns=columns, target=target, ids=ids), parts)


def _chosen(
    table: Table, names: list[str], options: DataOptions, like: Encoder | None
) -> list[str]:
    """The columns of text that the options name, or that training read, if they are here."""
    if options.features:
        return [table.resolve(name, "features") for name in options.features]
    if like is None or not (like.layout.has_header and table.layout.has_header):
        return []
    parts = [table.find(name) or "" for name in like.inputs]
    return parts if set(parts) <= set(names) else []


def _text_columns(table: Table, names: list[str]) -> list[str]:
    """The column with the most words in it, after the subject and sender if there are such."""

    def merit(name: str) -> tuple[bool, int, int]:
        text = as_text(table[name])
        spaces, letters = (
            pc.sum(pc.count_substring_regex(text[:2000], p)).as_py() for p in (r"\s", r"\pL")
        )
        return (
            fold(name) not in LABEL_NAMES | {"subject"},
            spaces + letters * (1 + (fold(name) in TEXT_NAMES)),
            letters,
        )

    main = max(names, key=merit)
    if not merit(main)[2]:
        raise UserError(
            f"{table.source} has no column of text among {listing(names)}. Name one with "
            "data.features=[NAME], or give data.separator if the columns were not split."
        )
    parts = [name for name in names if fold(name) == "subject" and name != main] + [main]
    if len(names) > 2:
        table.note(f"The text is read from {listing(parts)}; data.features chooses other columns.")
    return parts


def _as_read(name: str, cells: Cells) -> Cells:
    """Cells as raw mail would be read: some tables hold whole e-mails, headers and all."""
    text = pc.utf8_slice_codeunits(as_text(cells), 0, 4 * MAX_MESSAGE_CHARACTERS)
    if fold(name) == "subject":
        return _cells([without_verdict(subject) for subject in text.to_pylist()])
    if not mask(pc.match_substring_regex(text, r"^(From |[!-9;-~]+:)")).any():
        return text
    return _cells([_from_cell(cell).text for cell in text.to_pylist()])


def _from_cell(cell: str) -> Mail:
    raw = cell.encode(errors="replace")
    return read_mail(raw) if usual_headers(raw) > 1 else Mail(body=raw.decode())


class ProseRequest(Request):
    @property
    def _is_csv(self) -> bool:
        return ".csv" in self.path.name.lower()

    def separator(self, lines: list[str]) -> str:
        """Punctuation parts cells only in a .csv file, or where it sets off names or labels."""

        def merit(separator: str) -> tuple[bool, bool, int]:
            rows = split_lines(lines, separator, quoted=separator != "\t")
            width, agreeing = usual_width(rows)
            even = [row for row in rows if len(row) == width]
            tops = rows[:1] + (even[:1] if agreeing > len(rows) / 2 else [])
            named = any(len(row) > 1 and self.count_names(row) for row in tops)
            labelled = sum((is_spam(row[0]), is_spam(row[-1])) != (None, None) for row in even)
            marked = named or labelled > len(rows) / 2
            usual = (separator == "\t" or self._is_csv) and agreeing > 0.9 * len(rows)
            return width > 1 and (marked or usual), marked, agreeing

        if given := super().separator(lines):
            return given
        if self.count_names([lines[0].strip('" ')]):
            return NONE
        best = max("\t,;|", key=merit)
        return best if merit(best)[0] else NONE

    def quotes_are_text(self, text: bytes, separator: str) -> bool:
        """A line is a row, though one message opens a quote and a later one closes it."""
        if separator not in ("\t", NONE) or self._is_csv:
            return False
        lines = [line for line in text.splitlines() if line.strip()]
        is_even = len({line.count(separator.encode()) for line in lines}) == 1
        return is_even and any(line.count(b'"') % 2 for line in lines)

    def header(self, top: Top) -> tuple[int | None, int] | None:
        """A message looks much like a name, so a header needs a known name, or several short."""
        if self.options.header:
            return None
        first = next((i for i, row in enumerate(top.rows[:10]) if sum(map(bool, row)) > 1), 0)
        row = top.rows[first]
        has_value = any(
            is_figure(cell) or (named_class(cell) is not None and column not in top.figure_columns)
            for column, cell in enumerate(row[:JUDGED_COLUMNS])
        )
        is_short = sum(map(bool, row)) > 1 and all(len(cell.split()) <= 3 for cell in row)
        is_named = self.count_names(row) or (is_short and names_above_text(top, first))
        if self.options.header is None and is_named and not has_value:
            return first, first + 1
        return None, first
