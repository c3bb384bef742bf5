"""A column of tags as ONNX nodes: one pattern for each tag."""

import re
import unicodedata

from thetalab.data.columns.tags import Tags, boundary
from thetalab.export.graph import Graph, Value

_PADDING = r"""[\s\pZ"']*"""


def indicators(graph: Graph, column: Tags, text: Value) -> Value:
    """Which cell has which tag, (m, tags), whatever its case and spacing."""
    text, between, found = graph("Unsqueeze", text, [1]), boundary(column.separators), []
    for tag in column.tags:
        forms = dict.fromkeys(
            r"[\s\pZ]+".join(map(re.escape, unicodedata.normalize(form, cased).split()))
            for cased in (tag, tag.casefold())
            for form in ("NFC", "NFD")
        )
        own = f"{_PADDING}(?:{'|'.join(forms)}){_PADDING}"
        pattern = f"(?is)(?:.*(?:{between}))?{own}(?:(?:{between}).*)?"
        found.append(graph("RegexFullMatch", text, pattern=pattern))
    return graph.doubles(graph("Concat", *found, axis=1))
