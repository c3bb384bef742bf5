"""The bytes and the text of a file, whether or not it is compressed."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO, cast

import pyarrow as pa

from thetalab.data.options import check_unpacked
from thetalab.data.readers.request import Request, reading
from thetalab.errors import UserError, counted, listing

OPENERS: dict[bytes, Callable[[IO[bytes]], object]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
PACKED = re.compile(r"\.(gz|gzip|bz2|xz|zip)$")
BESIDE_DATA = re.compile(r"(readme|licen[cs]e).*|.*\.(names|md|pdf)", re.IGNORECASE)
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]
#: The detector tells these apart even in a few words. More would cost it Windows-1252 and GBK.
CODE_PAGES = ["cp1252", "cp1251", "cp1253", "gb18030", "big5", "cp932", "cp949"]
#: A word of another script has such bytes in a row. Lone ones are accents and signs, such as £.
NOT_LATIN = re.compile(rb"[\x80-\xff]{2}|[\x81-\x9f].[\x81-\x9f]")
SAMPLE_BYTES = 2**16


def suffix_of(path: PurePath) -> str:
    """.csv for both table.CSV and table.csv.gz."""
    return PurePath(PACKED.sub("", path.name.lower())).suffix


def is_hidden(path: PurePath) -> bool:
    return any(part.startswith((".", "__MACOSX")) and part != ".." for part in path.parts)


def decompressed(file: IO[bytes]) -> IO[bytes]:
    """Its first bytes tell, since a download often has the wrong name."""
    start = cast(io.BufferedReader, file).peek(10)
    opener = next((opener for magic, opener in OPENERS.items() if re.match(magic, start)), None)
    return cast(IO[bytes], opener(file)) if opener else file


def inner_suffix(path: Path) -> str:
    """As `suffix_of`, but a zip archive goes by the file in it."""
    if path.suffix.lower() != ".zip":
        return suffix_of(path)
    with reading(path, "a zip archive"), zipfile.ZipFile(path) as archive:
        return suffix_of(PurePath(_only_member(path, archive)))


def _only_member(path: Path, archive: zipfile.ZipFile) -> str:
    names = [n for n in archive.namelist() if not (n.endswith("/") or is_hidden(PurePath(n)))]
    data = [name for name in names if not BESIDE_DATA.fullmatch(PurePath(name).name)]
    if len(data) != 1:
        raise UserError(
            f"{path} holds {counted(len(names), 'file')}, and not one table: {listing(names, 5)}. "
            "Unpack it, and give data.path one of them or their folder."
        )
    return data[0]


@contextmanager
def streamed(path: Path) -> Iterator[IO[bytes]]:
    """The contents, however large."""
    # A pipe cannot be read twice.
    with path.open("rb") if path.is_file() else io.BufferedReader(_piped(path)) as file:
        if path.suffix.lower() != ".zip":
            yield decompressed(file)
            return
        with reading(path, "a zip archive"):
            archive = zipfile.ZipFile(file)
            member = archive.open(_only_member(path, archive))
        yield decompressed(member)


def _piped(path: Path) -> io.BytesIO:
    return io.BytesIO(path.read_bytes())


@contextmanager
def unpacked(request: Request, form: str) -> Iterator[IO[bytes]]:
    """The contents, measured first: the size that an archive states cannot be trusted."""
    path, options = request.path, request.options
    with reading(path, form), streamed(path) as file:
        if isinstance(file, io.BufferedReader):
            check_unpacked(path, file.seek(0, io.SEEK_END), options)
        while file.read(2**20):
            check_unpacked(path, file.tell(), options)
        file.seek(0)
        yield file


def read_text(request: Request) -> tuple[bytes, str | None]:
    """The text as UTF-8, and the file's encoding if that had to be guessed."""
    with unpacked(request, "text") as file:
        data = file.read()
    return as_utf8(data, request)


def detect(data: bytes, code_pages: list[str] = CODE_PAGES) -> str:
    if _is_utf8(data):
        return "utf-8"
    if not (word := NOT_LATIN.search(data)):
        return code_pages[0]
    import chardet

    # It is made for prose, so it is shown the words without the figures and separators.
    start = max(0, word.start() - SAMPLE_BYTES // 16)
    words = re.findall(rb"[^\x01-?]+", data[start : start + SAMPLE_BYTES])
    sample = b" ".join(dict.fromkeys(words)) + b" "
    found = chardet.detect(sample, include_encodings=UNICODE + code_pages, no_match_encoding=None)
    return codecs.lookup(found["encoding"] or "utf-8").name


def _is_utf8(data: bytes) -> bool:
    """Arrow checks it in place, where decoding would copy it."""
    if data.isascii():
        return True
    offsets = pa.array([0, len(data)], pa.int64()).buffers()[1]
    try:
        pa.LargeStringArray.from_buffers(1, offsets, pa.py_buffer(data)).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def choose_encoding(data: bytes, request: Request) -> tuple[str, str | None]:
    """The encoding, and the same again if it is a guess."""
    if request.options.encoding is not None:
        return request.options.encoding, None
    # A few rows to predict say little about their encoding, so training's guess stands.
    trained = request.trained.encoding if request.trained else None
    encoding = detect(data, [trained] if trained in CODE_PAGES else CODE_PAGES)
    return encoding, None if encoding in UNICODE else encoding


def as_utf8(data: bytes, request: Request) -> tuple[bytes, str | None]:
    """The text, and its encoding if that had to be guessed."""
    encoding, guessed = choose_encoding(data, request)
    try:
        if encoding != "utf-8" or not _is_utf8(data):
            data = data.decode(encoding).encode()
    except LookupError as error:
        raise UserError(f"data.encoding={encoding} is no encoding. Try one like cp1250.") from error
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UserError(
            f"{request.path}, line {line}, is not text in {encoding}. Correct the line, or name "
            "the file's encoding, such as data.encoding=cp1250."
        ) from error
    return data.removeprefix(codecs.BOM_UTF8), guessed
