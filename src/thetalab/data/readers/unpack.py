"""From a file, gzipped or not, to UTF-8 text."""

import codecs
import gzip
import io

from charset_normalizer import from_bytes

from thetalab.data.limits import check_unpacked
from thetalab.data.readers.request import Request, reading
from thetalab.errors import UserError

UNICODE = ["utf_8", "utf_16", "utf_32"]
LEGACY = ["cp1252", "gb18030"]


def read_text(request: Request) -> tuple[bytes, str | None]:
    """The text as UTF-8, and the file's encoding if that had to be guessed."""
    path = request.path
    if path.is_file():
        check_unpacked(path, path.stat().st_size, request.options)
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):
        data = _gunzip(data, request)
    encoding, guessed = choose_encoding(data, request)
    if encoding != "utf_8":
        try:
            data = data.decode(encoding).encode()
        except (LookupError, UnicodeError) as error:
            raise UserError(
                f"Cannot read {path} with data.encoding={encoding}: {error}."
            ) from error
    return data.removeprefix(codecs.BOM_UTF8), guessed


def choose_encoding(data: bytes, request: Request) -> tuple[str, str | None]:
    """The encoding, and the same again if it is a guess."""
    if request.options.encoding is not None:
        return request.options.encoding, None
    # A few rows to predict say little about their encoding, so training's guess stands.
    trained = request.trained.encoding if request.trained else None
    encoding = likeliest(data, UNICODE + ([trained] if trained in LEGACY else LEGACY))
    if encoding is None:
        raise UserError(
            f"{request.path} is not text in UTF-8, UTF-16, Windows-1252 or GBK. If it is text, "
            "name its encoding, such as data.encoding=shift_jis."
        )
    return encoding, encoding if encoding in LEGACY else None


def likeliest(data: bytes, allowed: list[str]) -> str | None:
    # Tables are not prose, so no reading is too "messy", and valid Unicode ranks first.
    matches = from_bytes(
        data, chunk_size=4096, threshold=100, cp_isolation=allowed, preemptive_behaviour=False
    )
    return min((match.encoding for match in matches), key=LEGACY.__contains__, default=None)


def _gunzip(packed: bytes, request: Request) -> bytes:
    with reading(request.path, "gzip"):
        # Measure first: the size that a gzip file states cannot be trusted.
        with gzip.open(io.BytesIO(packed)) as file:
            while file.read(2**20):
                check_unpacked(request.path, file.tell(), request.options)
        return gzip.decompress(packed)
