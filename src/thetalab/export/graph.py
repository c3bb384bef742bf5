"""Writing an ONNX graph node by node."""

from collections.abc import Mapping
from copy import copy
from itertools import count

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

#: The first with StringSplit and RegexFullMatch.
OPSET, ML_OPSET = 20, 3
#: The file format of that opset. A runtime refuses a newer one than it knows, whatever is in it.
IR_VERSION = 9


class Value(str):
    """The name of a tensor in a graph, as opposed to a constant text."""


#: Each value's element type and number of axes.
Signature = Mapping[Value, tuple[int, int]]


class Graph:
    """Its own names start with `prefix`, which keeps them apart from the names of columns."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._names = (Value(f"{prefix}{number}") for number in count())

    def inner(self) -> "Graph":
        """An empty graph for a branch or a loop's body, which may use this one's values."""
        inner = copy(self)
        inner.nodes, inner.constants = [], []
        return inner

    def subgraph(self, inputs: Signature, outputs: Signature) -> onnx.GraphProto:
        given, results = (
            [helper.make_tensor_value_info(n, kind, [None] * rank) for n, (kind, rank) in s.items()]
            for s in (inputs, outputs)
        )
        return helper.make_graph(self.nodes, self.new_name(), given, results, self.constants)

    def new_name(self) -> Value:
        return next(self._names)

    def __call__(self, operator: str, *inputs: ArrayLike, **attributes: object) -> Value:
        """Add a node with one result. An input that is no Value becomes a constant."""
        return self.several(operator, 1, *inputs, **attributes)[0]

    def several(
        self, operator: str, results: int, *inputs: ArrayLike, **attributes: object
    ) -> list[Value]:
        outputs = [self.new_name() for _ in range(results)]
        self.add(operator, inputs, outputs, **attributes)
        return outputs

    def add(
        self,
        operator: str,
        inputs: tuple[ArrayLike, ...],
        outputs: list[Value],
        **attributes: object,
    ) -> None:
        names = [x if isinstance(x, Value) else self._constant(x) for x in inputs]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))  # type: ignore[arg-type]

    def look_up(self, keys: Value, table: dict[str, int] | dict[int, int], default: int) -> Value:
        kind = "keys_strings" if isinstance(next(iter(table), ""), str) else "keys_int64s"
        return self(
            "LabelEncoder",
            keys,
            domain="ai.onnx.ml",
            values_int64s=list(table.values()),
            default_int64=default,
            **{kind: list(table)},
        )

    def doubles(self, value: Value) -> Value:
        return self("Cast", value, to=onnx.TensorProto.DOUBLE)

    def integers(self, value: Value) -> Value:
        return self("Cast", value, to=onnx.TensorProto.INT64)

    def flat(self, value: Value) -> Value:
        return self("Reshape", value, [-1])

    def like(self, filler: ArrayLike, value: Value) -> Value:
        return self("Expand", filler, self("Shape", value))

    def positions(self, vector: Value) -> Value:
        return self("Range", 0, self("Size", vector), 1)

    def places(self, flags: Value) -> Value:
        """The positions of those that are true."""
        return self.flat(self("NonZero", flags))

    def _constant(self, value: ArrayLike) -> Value:
        array, name = np.asarray(value), self.new_name()
        array = array.astype(object) if array.dtype.kind == "U" else array
        self.constants.append(numpy_helper.from_array(array, name))
        return name
