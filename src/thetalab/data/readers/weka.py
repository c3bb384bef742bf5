"""ARFF. liac-arff reads the values; what it lacks of the specification is taken out beforehand.

That is: dates, instance weights, comments after a value, and blanks or tabs between values.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np

from thetalab.data.options import check_columns, check_unpacked
from thetalab.data.readers import frames
from thetalab.data.readers.request import Request, optional, reading
from thetalab.data.readers.unpack import read_text
from thetalab.data.table import Table, unique_names
from thetalab.errors import UserError, quoted

TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|%.*|[{},]|[^\s{},%]+""")
ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)")
WEIGHT = "instance weight"
#: The fields of Java's SimpleDateFormat, as strptime has them.
DATE_FIELDS = {"yy": "%y", "y+": "%Y", "MM?": "%m", "MMM": "%b", "M+": "%B", "d+": "%d", "D+": "%j"}
DATE_FIELDS |= {"E{1,3}": "%a", "E+": "%A", "H+": "%H", "h+": "%I", "m+": "%M", "s+": "%S"}
DATE_FIELDS |= {"SSS": "%f", "a": "%p", "[XZ]+": "%z"}


def read(request: Request) -> Table:
    arff = optional("arff", request.path)
    text, encoding = read_text(request)
    with reading(request.path, "ARFF"):
        file = _File(text.decode().replace("\r\n", "\n").replace("\r", "\n").split("\n"))
        try:
            found = arff.load(file.plain_lines(), return_type=arff.DENSE_GEN)
            check_columns(request.path, len(file.names))
            # A sparse row is spelled out.
            check_unpacked(request.path, 8 * len(file.lines) * len(file.names), request.options)
            rows = np.array(list(found["data"]), dtype=object).reshape(-1, len(file.names))
        except UserError:
            raise
        except (arff.ArffException, ValueError) as error:
            causes = {
                arff.BadNominalValue: "has a value that its @attribute does not list",
                arff.BadNumericalValue: "has text where a number is declared",
                arff.BadDataFormat: f"does not fit the {len(file.names):,} declared attributes",
                arff.BadAttributeType: "has a type other than numeric, nominal, string or date",
            }
            raise UserError(
                f"{request.path}, line {file.number}, {causes.get(type(error), 'is not ARFF')}: "
                f"{quoted(file.lines[file.number - 1].strip())}. Correct it, or save a CSV file."
            ) from error
    columns = [
        _as_iso(cells, file.dates[place]) if place in file.dates else cells
        for place, cells in enumerate(rows.T.tolist())
    ]
    if file.weights:
        columns.append([file.weights.get(number, 1.0) for number in file.row_numbers])
    names = unique_names(file.names + [WEIGHT] * bool(file.weights), notes := list[str]())
    table = frames.from_columns(str(request.path), dict(zip(names, columns, strict=True)))
    table.notes = notes
    kinds = zip(names, found["attributes"], strict=False)
    table.categorical = {name for name, (_, kind) in kinds if isinstance(kind, list)}
    if file.weights:
        table.unused[names[-1]] = "the file's weights"
        if not (request.options.weight or request.trained):
            table.note(f"The rows have weights. Give 'data.weight={names[-1]}' to train with them.")
    table.guessed(encoding)
    return table


@dataclass
class _File:
    lines: list[str]
    number: int = 0  # of the line that is being read
    names: list[str] = field(default_factory=list)
    dates: dict[int, str] = field(default_factory=dict)  # by place, the format
    row_numbers: list[int] = field(default_factory=list)
    weights: dict[int, float] = field(default_factory=dict)  # by line

    def plain_lines(self) -> Iterator[str]:
        """The file in the part of the format that the library reads rightly."""
        yield "@relation plain"
        lines = enumerate(self.lines, start=1)
        for self.number, line in lines:
            keyword, *rest = _tokens(line) or [""]
            if keyword.lower() == "@attribute":
                yield self._attribute(*rest)
            elif keyword.lower() == "@data":
                yield "@data"
                break
        for self.number, line in lines:
            if (line := line.strip()) and line[0] != "%":
                self.row_numbers.append(self.number)
                is_plain = "," in line and not ("%" in line or "\t" in line or "\\" in line)
                yield line if is_plain and line.rfind("{") <= 0 else self._row(_tokens(line))

    def _attribute(self, name: str = "", kind: str = "", *rest: str) -> str:
        self.names.append(_unquoted(name))
        if kind == "{":
            kind = "{" + ",".join(token for token in rest if token not in ",}") + "}"
        elif kind.lower() == "date":
            self.dates[len(self.names) - 1], kind = " ".join(map(_unquoted, rest)), "string"
        elif kind.lower() in ("integer", "real"):  # the library would cut an integer's 2.5 to 2
            kind = "numeric"
        return f"@attribute a{len(self.names)} {kind or 'none'}"

    def _row(self, tokens: list[str]) -> str:
        if len(tokens) > 3 and tokens[-3::2] == ["{", "}"]:
            self.weights[self.number] = float(tokens[-2])
            tokens = tokens[: -4 if tokens[-4] == "," else -3]
        if tokens[0] == "{":
            inner = [token for token in tokens if token not in "{,}"]
            return "{" + ",".join(map(" ".join, zip(inner[::2], inner[1::2], strict=True))) + "}"
        pairs = zip([",", *tokens], tokens, strict=False)
        return "".join(token if "," in (last, token) else f",{token}" for last, token in pairs)


def _tokens(line: str) -> list[str]:
    """Without a comment, and within quotes without the escapes that the library refuses."""

    def known(escape: re.Match[str]) -> str:
        if len(escape[1]) > 1:
            return escape[0].lower()
        return escape[0] if escape[1] in "\\\"'tnrbf%01234567" else escape[1]

    tokens = [token for token in TOKEN.findall(line) if token[0] != "%"]
    return [ESCAPE.sub(known, token) if token[0] in "'\"" else token for token in tokens]


def _unquoted(token: str) -> str:
    if not token.startswith(("'", '"')):
        return token
    return ESCAPE.sub(lambda escape: " " if escape[1] in "tnr" else escape[1], token[1:-1])


def _as_iso(cells: list[str | None], java_format: str) -> list[str | None]:
    """Dates that follow their format, year first. Others are recognised as in any table."""

    def directive(part: re.Match[str]) -> str:
        if not part[1]:
            return part[0].strip("'").replace("%", "%%") or "'"
        fields = (own for java, own in DATE_FIELDS.items() if re.fullmatch(java, part[0]))
        return next(fields, part[0])

    form = re.sub(r"([A-Za-z])\1*|'[^']*'|%", directive, java_format)
    if "%y" not in form.lower() or form.lower() == "%y":
        return cells
    dates: dict[str | None, str] = {"0": "1970-01-01"}  # what a sparse row leaves out
    for cell in set(cells):
        with suppress(ValueError, TypeError):
            moment = datetime.strptime(cell, form)  # type: ignore[arg-type]
            moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
            dates[cell] = moment.isoformat(" ").removesuffix(" 00:00:00")
    return [dates.get(cell, cell) for cell in cells]
