"""Where raw messages lie: files, mbox files, folders and archives. Nothing is unpacked to disk."""

import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from thetalab.apps.spam.mime import MAX_MESSAGE_BYTES, Mail, read_mail, usual_headers
from thetalab.data.options import check_unpacked
from thetalab.data.readers import BY_SUFFIX
from thetalab.data.readers.request import Request, reading
from thetalab.data.readers.unpack import decompressed, inner_suffix
from thetalab.errors import UserError

ARCHIVE = re.compile(r".*\.(tar(\.(gz|bz2|xz))?|tgz|tbz2?|txz|zip)", re.IGNORECASE)
MAILBOX = re.compile(r"(.*\.)?(mbox|mbx)(\.(gz|bz2|xz))?", re.IGNORECASE)
TABLES = {".csv", ".tsv", *BY_SUFFIX}
# What mail programs and people leave among messages. One that has mail headers is still read.
STRAY = re.compile(
    r"cmds|maildirfolder|maildirsize|subscriptions|table_of_contents|(dovecot|courier).*"
    r"|(readme|licen[cs]e|summary)(\..*)?"
    r"|.*\.(db|ini|msf|plist|lock|md|json|py|sh|csv|tsv|xlsx?|docx?|pdf|png|jpe?g|gif)",
    re.IGNORECASE | re.DOTALL,
)
# The line that opens a message in an mbox, as opposed to a sentence that starts with From.
ENVELOPE = re.compile(
    rb"(\xef\xbb\xbf)?From (.{0,200}?\b(Mon|Tue|Wed|Thu|Fri|Sat|Sun),? .{0,20}\d:\d\d"
    rb"|(-|MAILER-DAEMON|[^\s@]++@\S++)[ \r]*+\n)"
)
HEAD_BYTES = 2**14

Name = tuple[str, ...]


@dataclass
class Found:
    #: The folders from `data.path` down, and the file.
    path: Name
    #: Its place in an mbox, from 1, or 0 if it has a file to itself.
    number: int
    mail: Mail

    @property
    def name(self) -> str:
        name = "/".join(self.path) + (f"#{self.number}" if self.number else "")
        return name.encode(errors="replace").decode()  # a file name need not be valid Unicode


def holds_mail(path: Path) -> bool:
    """Whether the path is raw mail, as opposed to a table."""
    if path.is_dir() or path.suffix.lower() == ".eml":
        return True
    if _is_table(path):
        return False
    if ARCHIVE.fullmatch(path.name) or MAILBOX.fullmatch(path.name):
        return True
    with path.open("rb") as file, reading(path, "text"):
        head = _head(decompressed(file))
    return bool(ENVELOPE.match(head) or usual_headers(head))


def _is_table(path: Path) -> bool:
    try:
        return inner_suffix(path) in TABLES
    except UserError:  # an archive of many files
        return False


class Search:
    """Every message at `data.path` in order of name, and the files that were passed over."""

    def __init__(self, request: Request) -> None:
        self.request, self._size = request, 0
        self.found: list[Found] = []
        self.strays: list[str] = []
        root = request.path
        for name, path in _walk(root) if root.is_dir() else [((root.name,), root)]:
            if ARCHIVE.fullmatch(path.name):
                with reading(path, "an archive"):
                    self._read_archive(path, name if root.is_dir() else ())
            else:
                self._read_file(name, partial(path.open, "rb"))
        self.found.sort(key=lambda found: found.path)

    def _count(self, size: int) -> None:
        self._size += size
        check_unpacked(self.request.path, self._size, self.request.options)

    def _read_archive(self, path: Path, above: Name) -> None:
        for member, size, open_it in _members(path):
            self._count(size + tarfile.BLOCKSIZE)
            name = PurePosixPath(member.lstrip("/")).parts
            if open_it and name and not _is_hidden(name):
                self._read_file(above + name, open_it)

    def _read_file(self, name: Name, open_it: Callable[[], Any]) -> None:
        before = len(self.found)
        try:
            with open_it() as packed:
                file = decompressed(packed)
                head = _head(file)
                is_mbox = ENVELOPE.match(head) or MAILBOX.fullmatch(name[-1])
                if is_mbox and not name[-1].lower().endswith(".eml"):
                    self._read_mbox(name, file, counted=file is not packed)
                elif STRAY.fullmatch(name[-1]) and not usual_headers(head):
                    self.strays.append("/".join(name))
                else:
                    self._add(name, 0, file.read(MAX_MESSAGE_BYTES))
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            cause = getattr(error, "strerror", None) or "it is cut short or damaged"
            read = len(self.found) - before
            self.found.append(Found(name, read and read + 1, Mail(problem=cause.lower())))

    def _read_mbox(self, name: Name, file: IO[bytes], counted: bool) -> None:
        message, number, opened = bytearray(), 0, False
        for line in iter(partial(file.readline, MAX_MESSAGE_BYTES), b""):
            if counted:  # nothing else knows how far a compressed file unpacks
                self._count(len(line))
            if ENVELOPE.match(line):
                if opened or message.strip():
                    self._add(name, number := number + 1, bytes(message))
                message, opened = bytearray(), True
            elif len(message) < MAX_MESSAGE_BYTES:
                message += line[1:] if line.startswith(b">From ") else line
        if opened or message.strip():
            # Many a single message keeps its opening line from the mbox that it came from.
            alone = number == 0 and not MAILBOX.fullmatch(name[-1])
            self._add(name, 0 if alone else number + 1, bytes(message))

    def _add(self, name: Name, number: int, raw: bytes) -> None:
        self.found.append(Found(name, number, mail := read_mail(raw)))
        self._count(len(mail.body))


def _head(file: Any) -> bytes:
    """The first bytes that are not blank, without moving on."""
    return file.peek(HEAD_BYTES).removeprefix(b"\xef\xbb\xbf").lstrip()


def _is_hidden(name: Name) -> bool:
    """A leading dot hides a file or folder, except the folders of a Maildir."""
    return any(
        part.startswith((".", "__MACOSX")) and part != ".." and inner not in ("cur", "new")
        for part, inner in zip(name, [*name[1:], ""], strict=True)
    )


def _walk(root: Path) -> Iterator[tuple[Name, Path]]:
    seen = set()
    for folder, inner, files in os.walk(root, onerror=_raise, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:  # links may lead in a circle
            inner.clear()
            continue
        seen.add(real)
        inner[:] = sorted(
            name
            for name in inner
            if (not name.startswith(".") or Path(folder, name, "cur").is_dir())
            and not (name == "tmp" and "cur" in inner)  # what a Maildir is still receiving
        )
        for path in (Path(folder, name) for name in sorted(files)):
            if path.is_file() and not _is_hidden(name := path.relative_to(root).parts):
                yield name, path


def _raise(error: OSError) -> None:
    raise error


def _members(path: Path) -> Iterator[tuple[str, int, Callable[[], Any] | None]]:
    """Each member's name, its size, and for a plain file a function that opens it."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zipped:
            for entry in zipped.infolist():
                opener = None if entry.is_dir() else partial(zipped.open, entry)
                yield entry.filename, entry.file_size, opener
    else:
        with tarfile.open(path) as tar:
            for member in tar:
                extractor = partial(tar.extractfile, member) if member.isfile() else None
                yield member.name, member.size, extractor
