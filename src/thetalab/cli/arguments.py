"""Shell arguments as Hydra overrides. Paths and names need ordinary shell quoting only."""

import csv
import os
import re
import shlex
from itertools import islice
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString

from thetalab.errors import UserError

#: Options whose value is text, whatever it looks like: `007`, `a,b.csv`, `price [€]`.
_TEXT = re.compile(
    r"run|resume|out|user|items?|titles|ratings|word_list|model\.fonts|data\.derived\..+"
    r"|data\.(path|test_path|dir|target|positive|weight|group|time|sheet|separator|decimal)"
    r"|data\.(user|item|titles|item_features)"
)
_TEXT_LISTS = re.compile(r"runs|data\.(features|drop|ids|types|derived|class_weight)")
_GRID_KEYS = r"model|(model|features|optimizer)(\.\w+)+|threshold|data\.target_transform"
_MOST_GRID_VALUES = 1000
_FLAGS_WITH_VALUE = {
    *("--cfg", "-c", "--package", "-p", "--config-dir", "-cd"),
    *("--config-name", "-cn", "--config-path", "-cp"),
}


def for_hydra(arguments: list[str], sweeps: bool) -> tuple[list[str], list[str], list[str]]:
    """Hydra's flags, its overrides and the files of code=, which may come in any order."""
    flags: list[str] = []
    overrides: list[str] = []
    code: list[str] = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        is_topic = previous in ("--info", "-i") and "=" not in argument
        if argument.startswith("-") or previous in _FLAGS_WITH_VALUE or is_topic:
            flags.append(argument)
        elif given := re.fullmatch(r"\+*code=(.*)", argument):
            code += _files(given[1])  # kept from Hydra, so that no config can stand in for it
        else:
            overrides.append(argument)
    return flags, [_override(argument, sweeps) for argument in overrides], code


def as_grid(overrides: list[str]) -> list[str]:
    """For `select`: model.l2=0.1,1 or features.degree=range(1,5) as an entry of its grid.

    Among several kinds of model, a single value joins the grid too, as only some kinds may take it.
    """
    parsed = OverridesParser.create().parse_overrides(overrides)
    crosses = any(p.key_or_group == "model" and p.is_sweep_override() for p in parsed)
    return [_grid_entry(override, crosses) for override in parsed]


def _grid_entry(parsed: Override, crosses_kinds: bool) -> str:
    key, override = parsed.key_or_group, str(parsed.input_line)
    if not parsed.is_sweep_override():
        joins = crosses_kinds and key.startswith("model.") and not parsed.is_delete()
        return f"++select.grid.{key}=[{parsed.get_value_element_as_str()}]" if joins else override
    if not parsed.is_discrete_sweep() or not re.fullmatch(_GRID_KEYS, key):
        raise UserError(
            "select takes lists for model, model.*, features.*, optimizer.*, threshold and "
            f"data.target_transform, not {override}. Use thetalab train --multirun."
        )
    values = list(islice(parsed.sweep_string_iterator(), _MOST_GRID_VALUES + 1))
    if len(values) > _MOST_GRID_VALUES:
        raise UserError(f"{key} has over {_MOST_GRID_VALUES:,} values. Give fewer.")
    return f"++select.grid.{'model.name' if key == 'model' else key}=[{','.join(values)}]"


def for_shell(overrides: list[str]) -> str:
    """Overrides as they would be typed, without the quotes that were added for Hydra."""
    return shlex.join(re.sub(r"(?<=[=\[,])'([\w./ -]+)'(?=$|[\],])", r"\1", o) for o in overrides)


def _override(argument: str, multirun: bool) -> str:
    key, equals, value = argument.partition("=")
    if not equals and not argument.startswith("~"):
        raise UserError(f"Options take the form key=value, and {argument!r} does not.")
    name = key.lstrip("+")
    if key in ("callbacks", "logger", "scheduler", "augment", "debug") and value in (
        "null",
        "false",
    ):
        return f"{key}=[]"  # Hydra's way to choose nothing from a group
    if not equals or value == "null" or re.fullmatch(r"'.*'|\".*\"", value):
        return argument
    if _TEXT.fullmatch(name):
        sweep = multirun and name != "out" and not os.path.exists(value)  # noqa: PTH110
        return f"{key}={','.join(map(quoted, value.split(',') if sweep else [value]))}"
    if name == "threshold" and not re.fullmatch(r"[\w.:,+-]*", value, re.ASCII):
        return f"{key}={quoted(value)}"  # it ends in a class's name
    if _TEXT_LISTS.fullmatch(name) and not value.startswith("{") and value != "balanced":
        listed = re.fullmatch(r"\[.*\]", value)
        values = re.split(r"(?<=\]),(?=\[)", value) if listed and multirun else [value]
        return f"{key}={','.join(_quoted_list(v) if listed else quoted(v) for v in values)}"
    return argument


def _quoted_list(value: str) -> str:
    quote = "'" if re.search(r"[\[,]\s*'", value) else '"'
    items = next(csv.reader([value[1:-1]], quotechar=quote, skipinitialspace=True), [])
    return f"[{','.join(map(quoted, items))}]"


def _files(value: str) -> list[str]:
    names = [value] if Path(value).expanduser().is_file() else value.strip("[]").split(",")
    paths = (Path(name.strip(" '\"")) for name in names if name not in ("", "null"))
    return [str(path.expanduser().resolve()) for path in paths]


def quoted(text: str) -> str:
    """Text in which only a resolver's call, such as ${oc.env:DATA}, means anything to Hydra."""
    escaped = re.sub(r"\\(?=\$\{(oc\.\w+|now|hydra):)", "", literal(text))
    return QuotedString(escaped, Quote.single).with_quotes()


def literal(text: str) -> str:
    """Text that OmegaConf will not take for an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
