"""One raw e-mail as the text that its reader would see. Nothing that it links to is fetched."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from email import errors
from email.header import decode_header
from email.message import Message
from email.parser import BytesParser
from email.policy import Compat32
from encodings import aliases, normalize_encoding
from itertools import count
from typing import Any

import webencodings

from thetalab.data.readers.unpack import detect

# A message is read up to these sizes, and is not refused.
MAX_MESSAGE_BYTES, MAX_MESSAGE_CHARACTERS, MAX_HEADER_CHARACTERS = 2**21, 50_000, 2000
MAX_MIME_DEPTH, MAX_MIME_PARTS = 20, 500
HEADER_BLOCK = re.compile(rb"(From [^\n]*+\n)?+([!-9;-~]++ *+:[^\n]*+\n?([ \t][^\n]*+\n?)*+)++")
# The library misreads these: RFC 5322's "Subject : x" and comments, and RFC 2045's padded "= ".
SPACED_NAME = re.compile(rb"^([!-9;-~]++) ++:", re.MULTILINE)
QUOTED_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*+")|\s\((?:\\.|[^()\\]|\([^()]*+\))*+\)')
PADDED_BREAK = re.compile(r"=[ \t]++(?=\r?\n)")
ENCODED_WORDS = re.compile(r"(?:=\?[^?\s]*+\?[bBqQ]\?[ -~]*?\?=(?:\s++(?==\?))?)++")
USUAL_HEADER = re.compile(
    rb"^(from|to|subject|date|received|return-path|delivered-to|message-id|content-type):",
    re.IGNORECASE | re.MULTILINE,
)
# What an earlier filter wrote into the subject: [SPAM], ***SPAM(5.1)***, {Spam?}, SPAM: and so on.
VERDICT = re.compile(
    r"[\[{(*<]{1,9} ?(\w{1,12}[ :-])?(spam|junk|bulk|ham)\b[^\]}*>\n]{0,20}?[\]})*>]{1,9}"
    r"|^(spam|junk) ?:",
    re.IGNORECASE,
)
# A damaged header turns those after it into body text.
STRAYED_VERDICT = re.compile(r"^X-Spam.*+(\n[ \t].*+)*+", re.IGNORECASE | re.MULTILINE)
CHARSETS = {*aliases.aliases, *aliases.aliases.values()}  # not the likes of unicode_escape
DAMAGE = {
    errors.StartBoundaryNotFoundDefect: "its MIME boundary is missing",
    errors.NoBoundaryInMultipartDefect: "its MIME boundary is missing",
    errors.InvalidBase64LengthDefect: "its base64 is damaged",
    errors.InvalidBase64CharactersDefect: "its base64 is damaged",
}

# These do not part words: V<b>ia</b>gra is one.
INLINE = {"a", "b", "big", "em", "font", "i", "s", "small", "span", "strong", "sub", "sup", "u"}
UNSEEN = {"script", "style"}


@dataclass
class Mail:
    subject: str = ""
    sender: str = ""
    body: str = ""
    #: What kept it from being read in full, if anything.
    problem: str = ""

    @property
    def text(self) -> str:
        return f"{self.subject}\n{self.sender}\n{self.body}".strip()


class _RawHeaders(Compat32):
    """Values as they stand, and short: the parsers of long ones take quadratic time."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        value = value[:MAX_HEADER_CHARACTERS]
        if name.lower().startswith("content-"):
            return QUOTED_OR_COMMENT.sub(r"\1", value).strip()
        return value


class _Part(Message):
    @property
    def transfer_encoding(self) -> str:
        return self.get("content-transfer-encoding", "").lower()

    def get_content_maintype(self) -> str:
        """The parser would look for an enclosed message's headers before undoing its base64."""
        kind = super().get_content_maintype()
        return "application" if (kind, self.transfer_encoding) == ("message", "base64") else kind

    def set_payload(self, payload: Any, charset: Any = None) -> None:
        if isinstance(payload, str) and self.transfer_encoding == "quoted-printable":
            payload = PADDED_BREAK.sub("=", payload)
        super().set_payload(payload, charset)


def usual_headers(start: bytes) -> int:
    """How many of the usual headers these first bytes open with."""
    block = HEADER_BLOCK.match(start.removeprefix(codecs.BOM_UTF8).lstrip())
    return len(USUAL_HEADER.findall(block[0])) if block else 0


def without_verdict(subject: str) -> str:
    return " ".join(VERDICT.sub(" ", subject[:MAX_HEADER_CHARACTERS]).split())


def read_mail(raw: bytes) -> Mail:
    """Whatever the bytes are, this returns what can be read of them."""
    raw = raw[:MAX_MESSAGE_BYTES]
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raw = raw.decode("utf-16", "replace").encode()
    raw = raw.removeprefix(codecs.BOM_UTF8).lstrip()
    if b"\n" not in raw:
        raw = raw.replace(b"\r", b"\n")
    if not usual_headers(raw):
        if not raw or b"\0" in raw:
            return Mail(problem="it is not text" if raw else "it is empty")
        return Mail(body=_tidy(_decoded(raw, None)), problem="it has no mail headers")
    if block := HEADER_BLOCK.match(raw):
        raw = SPACED_NAME.sub(rb"\1:", block[0]) + raw[block.end() :]
    try:
        message = _original(_parsed(raw))
        body = "\n".join(_texts(message))
        defects = (DAMAGE.get(type(defect)) for part in message.walk() for defect in part.defects)
        problem = next(filter(None, defects), "")
    except Exception as error:  # the parser raises all manner of errors, and the batch goes on
        message = BytesParser(policy=_RawHeaders()).parsebytes(raw, headersonly=True)
        body = ""
        problem = str(error) if isinstance(error, OverflowError) else "its body cannot be read"
    subject, sender = (_tidy(_header(message.get(name, ""))) for name in ("subject", "from"))
    mail = Mail(without_verdict(subject), " ".join(sender.split()), _tidy(body), problem)
    return mail if mail.text or problem else Mail(problem="it holds no text")


def _parsed(raw: bytes) -> Message:
    parts = count(1)

    class Bounded(_Part):
        depth = 0

        def attach(self, payload: Any) -> None:
            payload.depth = self.depth + 1
            if payload.depth > MAX_MIME_DEPTH:
                raise OverflowError(f"its parts are nested over {MAX_MIME_DEPTH} deep")
            if next(parts) > MAX_MIME_PARTS:
                raise OverflowError(f"it has over {MAX_MIME_PARTS} parts")
            super().attach(payload)

    return BytesParser(Bounded, policy=_RawHeaders()).parsebytes(raw)


def _original(message: Any) -> Message:
    """SpamAssassin wraps what it catches in a report, which would give the label away."""
    for part in message.get_payload() if message.is_multipart() else []:
        if part.is_multipart() and part.get_param("x-spam-type") == "original":
            return part.get_payload(0)
    return message


def _texts(part: Any) -> Iterator[str]:
    kind = part.get_content_type()
    if part.is_multipart():
        texts = [("\n".join(_texts(inner)), inner) for inner in part.get_payload()]
        if kind == "multipart/alternative":
            # They say one thing several times, and a mail program shows the last that it can.
            filled = [(text, inner) for text, inner in texts if text.strip()]
            texts = sorted(filled, key=lambda pair: _has_text(pair[1]))[-1:]
        yield from (text for text, _ in texts)
    elif kind in ("message/rfc822", "message/global"):
        yield from _texts(_parsed(part.get_payload(decode=True)))
    elif kind.startswith(("text/", "multipart/")):  # the latter has lost its boundary
        text = _decoded(part.get_payload(decode=True) or b"", part.get_content_charset())
        is_html = kind == "text/html" or re.search(r"(?i)<(html|body)[ >]", text[:1000])
        yield f"[html] {visible_text(text)}" if is_html else text
    else:
        yield f"[{kind}] {_header(part.get_filename(''))}"


def _has_text(part: Message) -> bool:
    return any(inner.get_content_maintype() == "text" for inner in part.walk())


def _header(value: str) -> str:
    """The library gets the encoded words alone, as it drops spaces and bytes from around them."""
    return ENCODED_WORDS.sub(_words, _decoded(value.encode(errors="surrogateescape"), None))


def _words(encoded: re.Match[str]) -> str:
    try:
        pieces = decode_header(encoded[0])
    except errors.HeaderParseError:
        return encoded[0]
    # RFC 2231 lets a language follow the charset, as in utf-8*en.
    return "".join(
        piece if isinstance(piece, str) else _decoded(piece, charset and charset.split("*")[0])
        for piece, charset in pieces
    )


def _decoded(data: bytes, charset: str | None) -> str:
    """Charsets mean what they do to a browser. Spam often names none, or one that is false."""
    charset = "" if charset in (None, "us-ascii") else str(charset)
    if (named := webencodings.lookup(charset)) and named.name != "replacement":
        return webencodings.decode(data, named)[0]
    # Mail has some that browsers refuse, such as UTF-7 and ISO-2022-KR.
    if (codec := normalize_encoding(charset)) in CHARSETS:
        with suppress(LookupError, UnicodeError):
            return data.decode(codec)
    return data.decode(detect(data), "replace")


def _tidy(text: str) -> str:
    text = STRAYED_VERDICT.sub("", text.strip()[:MAX_MESSAGE_CHARACTERS])
    return text.encode(errors="replace").decode()


class _Reader:
    """The parser's target. A link's address follows its text, as in plain mail."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.link, self.unseen = "", False

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.unseen = tag in UNSEEN
        if tag == "a":
            self.link = attributes.get("href", "")
        elif tag == "img":
            self.pieces.append(f" [image] {attributes.get('alt', '')} ")
        elif tag not in INLINE:
            self.pieces.append(" ")

    def end(self, tag: str) -> None:
        self.unseen = False
        if tag == "a" and self.link:
            self.pieces.append(f" {self.link} ")
            self.link = ""
        elif tag not in INLINE:
            self.pieces.append(" ")

    def data(self, text: str) -> None:
        if not self.unseen:
            self.pieces.append(text)

    def close(self) -> str:
        return " ".join("".join(self.pieces).split())


def visible_text(html: str) -> str:
    from lxml import etree

    # The text is already decoded, so a charset that the page itself names must not count.
    parser = etree.HTMLParser(target=_Reader(), encoding="utf-8", no_network=True)
    parser.feed(html.replace("\0", "").encode(errors="replace") + b" ")
    return parser.close()
