"""Writing an ONNX graph node by node."""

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


class Graph:
    """Its own names start with `prefix`, which keeps them apart from the names of columns."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._names = (Value(f"{prefix}{number}") for number in count())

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

    def look_up(self, text: Value, table: dict[str, int], default: int) -> Value:
        keys, values = list(table), list(table.values())
        return self(
            "LabelEncoder",
            text,
            domain="ai.onnx.ml",
            keys_strings=keys,
            values_int64s=values,
            default_int64=default,
        )

    def doubles(self, value: Value) -> Value:
        return self("Cast", value, to=onnx.TensorProto.DOUBLE)

    def _constant(self, value: ArrayLike) -> Value:
        array, name = np.asarray(value), self.new_name()
        array = array.astype(object) if array.dtype.kind == "U" else array
        self.constants.append(numpy_helper.from_array(array, name))
        return name
