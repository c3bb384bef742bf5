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


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (b"=?ISO-8859-1?Q?a?=\r\n  =?ISO-8859-2?Q?b?=", "ab"),  # RFC 2047, section 8
        (b"=?ISO-8859-1?Q?a?= =?ISO-8859-2?Q?_b?= c", "a b c"),
        (b"hello\n =?utf-8?Q?w=C3=B6rld?=\n again", "hello wörld again"),
        (b"=?utf-8?Q?=C3?= =?utf-8?Q?=B6?=", "ö"),
        (b"=?koi8-r*ru?B?8NLJ18XU?=", "Привет"),
        ("voilà 免费 =?utf-8?Q?=C3=B6?=".encode(), "voilà 免费 ö"),
    ],
)
def test_encoded_words(written, meant):
    assert read_mail(b"From: a@example.com\nSubject: %s\n\nx" % written).subject == meant


TYPE, TRANSFER = b"Content-Type: ", b"Content-Transfer-Encoding:"


@pytest.mark.parametrize(
    ("rest", "body"),
    [
        (b"To : b@example.com\n\nhello", "hello"),
        (TRANSFER + b"\n BASE64 (a comment) \n\naGVsbG8=", "hello"),
        (TRANSFER + b" quoted-printable\n\nhel= \nl=\r\no", "hello"),
        (TYPE + b"text/plain (a (b)); charset=koi8-r (c)\n\n\xf0\xd2\xc9", "При"),
        (TYPE + b'multipart/mixed; boundary="a (b)" (c)\n\n--a (b)\n\nhi\n--a (b)--', "hi"),
        (TYPE + b"text/plain; charset=UTF-7\n\nHi Mom -+Jjo--!", "Hi Mom -☺-!"),
        (TYPE + b"text/plain; charset=iso-2022-kr\n\n" + "안녕".encode("iso2022_kr"), "안녕"),
        (TYPE + b"image/png; name*0*=utf-8''%E5%85%8D; name*1=.png\n\n", "[image/png] 免.png"),
        (TYPE + b"multipart/digest; boundary=b\n\n--b\n\nSubject: s\n\nhi\n--b--", "hi"),
        (TYPE + b"message/rfc822\n\n" + TRANSFER + b" base64\n\naGk=", "hi"),
        (TYPE + b"message/global\n" + TRANSFER + b" base64\n\nU3ViamVjdDogaQoKaGk=", "hi"),
        (TYPE + b"multipart/alternative; boundary=b\n\n--b\n\nhi\n--b\n" + TYPE + b"a/b\n\n", "hi"),
    ],
)
def test_what_the_specifications_allow(rest, body):
    mail = read_mail(b"From: a@example.com\n" + rest)
    assert (mail.body, mail.problem) == (body, "")
