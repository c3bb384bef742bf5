"""One raw message becomes the text that its reader would see."""

import base64
from email.message import EmailMessage

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thetalab.apps.spam.mime import read_mail, visible_text


def message(text="Hello", subject="Hi", **options):
    made = EmailMessage()
    made["From"], made["Subject"] = "a@example.com", subject
    made.set_content(text, **options)
    return made


@pytest.mark.parametrize("transfer", ["base64", "quoted-printable", "8bit"])
@pytest.mark.parametrize(
    ("charset", "text"), [("utf-8", "Grüße 你好"), ("cp1252", "Grüße €5"), ("gb2312", "免费发票")]
)
def test_encodings_are_undone(transfer, charset, text):
    mail = read_mail(message(text, text, charset=charset, cte=transfer).as_bytes())
    assert (mail.subject, mail.body, mail.problem) == (text, text, "")


def test_alternatives_count_once_and_attachments_by_name():
    made = message("plain words")
    made.add_alternative("<p>rich <b>wo</b>rds</p>", subtype="html")
    made.add_attachment(b"\0secret", "application", "zip", filename="bill.zip")
    assert read_mail(made.as_bytes()).body == "[html] rich words\n[application/zip] bill.zip"


def test_html_shows_its_text_and_where_its_links_lead():
    html = (
        "<style>p {color: red}</style><script>steal()</script><td>V<!-- x -->i<b>a</b>gra</td>"
        "<td>caf&eacute; <a href='http://shop.example/x'>here</a>"
    )
    assert visible_text(html) == "Viagra café here http://shop.example/x"


@pytest.mark.parametrize("tag", ["[SPAM]", "***SPAM(5.1)***", "{Spam?}", "SPAM:"])
def test_an_earlier_filters_verdict_is_not_learned(tag):
    marked = message(subject=f"{tag} Hi")
    marked["X-Spam-Flag"] = "YES"
    assert read_mail(marked.as_bytes()).text == read_mail(message().as_bytes()).text


def nested(depth):
    opening = b"Content-Type: multipart/mixed; boundary=b%d\n\n--b%d\n"
    return b"Subject: deep\n" + b"".join(opening % (n, n) for n in range(depth)) + b"\nhello\n"


@pytest.mark.parametrize(
    ("raw", "kept", "problem"),
    [
        (b"", "", "empty"),
        (bytes(range(256)), "", "not text"),
        (b"just some words", "just some words", "no mail headers"),
        (b"Subject: s\nContent-Type: multipart/mixed; boundary=x\n\nlost", "lost", "boundary"),
        (
            b"Subject: s\nContent-Transfer-Encoding: base64\n\n" + base64.b64encode(b"abc") + b"!?",
            "abc",
            "base64",
        ),
        (nested(3000), "deep", "nested"),
        (b"Subject: s\nContent-Type: text/plain; charset=nonsense\n\nread", "read", ""),
    ],
    ids=["empty", "binary", "bare", "boundary", "base64", "deep", "charset"],
)
def test_a_malformed_message_gives_what_it_can_and_says_why(raw, kept, problem):
    mail = read_mail(raw)
    assert kept in mail.text and problem in mail.problem and bool(problem) == bool(mail.problem)


@given(st.lists(st.tuples(st.floats(0, 1), st.binary(max_size=12)), max_size=8))
def test_no_damage_raises_or_yields_text_that_cannot_be_saved(edits):
    made = message("Grüße", "Grüße", cte="base64")
    made.add_alternative("<p>Grüße</p>", subtype="html")
    made.set_boundary("edge")
    raw = bytearray(made.as_bytes())
    for share, junk in edits:
        at = int(share * len(raw))
        raw[at : at + 3] = junk
    mail = read_mail(bytes(raw))
    assert mail.text.encode() or mail.problem
