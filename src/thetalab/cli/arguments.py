"""Shell arguments as Hydra overrides. Paths and names need ordinary shell quoting only."""

import csv
import os
import re

from hydra.core.override_parser.types import Quote, QuotedString

from thetalab.errors import UserError

#: Options whose value is text, whatever it looks like: `007`, `a,b.csv`, `price [€]`.
_TEXT = re.compile(
    r"run|out|user|item|titles|ratings|data\.derived\..+"
    r"|data\.(path|test_path|dir|target|weight|group|time|sheet|separator|decimal)"
    r"|data\.(user|item|titles|item_features)"
)
_TEXT_LISTS = re.compile(r"data\.(features|drop|ids|types|derived|class_weight)")
_FLAGS_WITH_VALUE = {
    *("--cfg", "-c", "--package", "-p", "--config-dir", "-cd"),
    *("--config-name", "-cn", "--config-path", "-cp"),
}


def for_hydra(arguments: list[str], sweeps: bool) -> tuple[list[str], list[str]]:
    """Hydra's flags and its overrides, which may come in any order."""
    flags: list[str] = []
    overrides: list[str] = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        is_flag = argument.startswith("-") or previous in _FLAGS_WITH_VALUE
        (flags if is_flag else overrides).append(argument)
    multirun = bool({"-m", "--multirun"} & {*flags})
    if multirun and not sweeps:
        raise UserError("Only `thetalab train` takes --multirun.")
    return flags, [_override(argument, multirun) for argument in overrides]


def _override(argument: str, multirun: bool) -> str:
    key, equals, value = argument.partition("=")
    if not equals and not argument.startswith("~"):
        raise UserError(f"Options take the form key=value, and {argument!r} does not.")
    name = key.lstrip("+")
    if not equals or value == "null" or re.fullmatch(r"'.*'|\".*\"", value):
        return argument
    if _TEXT.fullmatch(name):
        sweep = multirun and name != "out" and not os.path.exists(value)  # noqa: PTH110
        return f"{key}={','.join(map(_quoted, value.split(',') if sweep else [value]))}"
    if _TEXT_LISTS.fullmatch(name) and not value.startswith("{") and value != "balanced":
        listed = re.fullmatch(r"\[.*\]", value)
        values = re.split(r"(?<=\]),(?=\[)", value) if listed and multirun else [value]
        return f"{key}={','.join(_quoted_list(v) if listed else _quoted(v) for v in values)}"
    return argument


def _quoted_list(value: str) -> str:
    quote = "'" if re.search(r"[\[,]\s*'", value) else '"'
    items = next(csv.reader([value[1:-1]], quotechar=quote, skipinitialspace=True), [])
    return f"[{','.join(map(_quoted, items))}]"


def _quoted(text: str) -> str:
    return QuotedString(literal(text), Quote.single).with_quotes()


def literal(text: str) -> str:
    """Text that OmegaConf will not take for an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
