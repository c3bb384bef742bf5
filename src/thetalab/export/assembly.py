"""The whole file: a loop over blocks of rows, around the encoder and the traced model.

Blocks of one size keep the memory level however many rows there are. They also let torch trace
code that chooses its route by the number of rows.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from copy import deepcopy
from io import StringIO

import numpy as np
import onnx
import torch
from onnx import compose, helper
from onnx_ir import from_proto, to_proto
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from thetalab.data import Encoder
from thetalab.data.embedding import embedding_of
from thetalab.errors import UserError
from thetalab.export.codebook import decoded
from thetalab.export.columns import Input, before_network, encoded, inputs_of
from thetalab.export.graph import IR_VERSION, ML_OPSET, OPSET, Graph, Value
from thetalab.linalg.sparse import dense
from thetalab.runs import Run
from thetalab.tasks.classification import Classification
from thetalab.training.devices import beside

TABLE_ROWS, IMAGE_ROWS = 32, 4  # in a block, which is also what a single row costs
MAX_BYTES = 2 * 10**9  # what one ONNX file can hold


def to_onnx(run: Run) -> onnx.ModelProto:
    """Its inputs are the raw columns, in order. One with an output's name is `input NAME`."""
    encoder = before_network(run.pipeline.encoder)
    if not run.task.exports:
        raise UserError(
            f"model={run.pipeline.name} cannot be exported. Only classifiers, regressions, "
            "k-means, PCA and anomaly detectors can."
        )
    inputs = inputs_of(encoder)
    size, dtype = (
        (IMAGE_ROWS, torch.float32) if encoder.image_shape else (TABLE_ROWS, torch.float64)
    )
    model, groups = traced(run, torch.zeros(size, len(encoder.scalable), dtype=dtype))
    outputs = [name for names in groups for name in names]
    taken, names = {*outputs, *(raw.name for raw in inputs)}, []
    for raw in inputs:
        name = raw.name
        while name in outputs or (name != raw.name and name in taken):
            name = f"input {name}"
        names.append(Value(name))
        taken.add(name)
    prefix = "~" * (1 + max(len(name) - len(name.lstrip("~")) for name in taken))

    body = _body(encoder, inputs, size, model, prefix)
    graph = Graph(prefix)
    count = graph("Shape", names[0], end=1)
    blocks = [
        _in_blocks(graph, raw, name, count, size) for raw, name in zip(inputs, names, strict=True)
    ]
    results = graph.several("Scan", len(groups), *blocks, body=body, num_scan_inputs=len(blocks))
    described = []
    for group, result, info in zip(groups, results, body.output, strict=True):
        rows = graph("Slice", graph("Flatten", result, axis=2), [0], count)
        kind = info.type.tensor_type.elem_type
        if group == ("prediction",) and isinstance(run.task, Classification):
            rows, kind = (
                graph("Gather", np.array(encoder.classes), rows),
                graph.constants[-1].data_type,
            )
        for place, name in enumerate(group):
            graph.add("Gather", (rows, place), [Value(name)], axis=1)
            described.append(helper.make_tensor_value_info(name, kind, ["rows"]))
    given = [_described(raw, name, "rows") for raw, name in zip(inputs, names, strict=True)]
    return helper.make_model(
        helper.make_graph(graph.nodes, run.pipeline.name, given, described, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", ML_OPSET)],
        ir_version=IR_VERSION,
        producer_name="thetalab",
    )


def _body(
    encoder: Encoder, inputs: list[Input], size: int, model: onnx.ModelProto, prefix: str
) -> onnx.GraphProto:
    """One block, from its raw columns to its outputs."""
    # The exporter notes each node's source file and line.
    cleared = ClearMetadataAndDocStringPass()(from_proto(model)).model
    core = compose.add_prefix_graph(to_proto(cleared).graph, f"{prefix}model.")
    graph = Graph(f"{prefix}columns.")
    given = {raw.name: graph.new_name() for raw in inputs}
    books = encoder.layout.codebooks
    cells = {raw.name: decoded(graph, raw, books.get(raw.name), given[raw.name]) for raw in inputs}
    graph.add("Identity", (encoded(graph, encoder, cells),), [Value(core.input[0].name)])
    return helper.make_graph(
        [*graph.nodes, *core.node],
        "block",
        [_described(raw, given[raw.name], size) for raw in inputs],
        core.output,
        [*graph.constants, *core.initializer],
    )


def _in_blocks(graph: Graph, raw: Input, cells: Value, count: Value, size: int) -> Value:
    """Blank rows fill the last block, and give even no rows a block."""
    blanks = graph("Sub", size, graph("Mod", count, size))
    shape = graph("Concat", blanks, np.array(raw.shape, dtype=np.int64), axis=0)
    padded = graph("Concat", cells, graph("Expand", raw.blank, shape), axis=0)
    return graph("Reshape", padded, [-1, size, *raw.shape])


def _described(raw: Input, name: str, rows: int | str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, raw.element_type, [rows, *raw.shape])


class Outputs(nn.Module):
    """From encoded rows to the task's outputs."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        pipeline = deepcopy(run.pipeline)
        self.features, self.model = pipeline.features, pipeline.model.cpu().eval()
        column = embedding_of(pipeline.encoder)
        self.network = column.module if column else None
        self.sides = column.pixels.shape[:2] if column else []
        self.outputs, self.limits = run.task.tensor_outputs(pipeline), None
        if (limits := pipeline.trend_limits()) is not None:
            places, low, high = limits
            self.limits = (
                torch.tensor([[-torch.inf], [torch.inf]]).double().repeat(1, self.features.n_inputs)
            )
            self.limits[:, places] = torch.tensor(
                [low.tolist(), high.tolist()], dtype=torch.float64
            )

    def named(self, x: Tensor) -> dict[tuple[str, ...], Tensor]:
        if self.network is not None:
            x = self.network(x.view(len(x), *self.sides, -1)).double()
        x = x if self.limits is None else x.clamp(self.limits[0], self.limits[1])
        return self.outputs(dense(beside(self.model, self.features(x))))

    def forward(self, x: Tensor) -> list[Tensor]:
        return [values.reshape(len(x), -1) for values in self.named(x).values()]


@torch.no_grad()
def traced(run: Run, x: Tensor) -> tuple[onnx.ModelProto, list[tuple[str, ...]]]:
    """A graph for blocks of exactly x's shape, and the names of the columns of each output."""
    module, name = Outputs(run), f"model={run.pipeline.name}"
    if sum(tensor.nbytes for tensor in module.state_dict().values()) > MAX_BYTES:
        raise UserError(f"This {name} cannot be exported: an ONNX file holds at most 2 GB.")
    names = list(module.named(x))
    try:
        with _quietly():
            program = torch.export.export(module.eval(), (x,), strict=False)
            program = program.run_decompositions(_REWRITES)
            exported = torch.onnx.export(program, opset_version=OPSET, verbose=False)
    except Exception as error:  # torch has many, for code that it cannot follow
        while error.__cause__ is not None and isinstance(error, torch.onnx.OnnxExporterError):
            error = error.__cause__  # type: ignore[assignment]
        cause = str(error).strip().partition("\n")[0][:200]
        raise UserError(
            f"This {name} cannot be exported, as torch cannot trace it: {cause}"
        ) from error
    assert exported is not None
    return exported.model_proto, names


def _solve(matrix: Tensor, right: Tensor) -> Tensor:
    """Gauss-Jordan elimination. Without pivoting, it suits positive definite matrices."""
    size = matrix.shape[-1]
    both, axes = torch.cat([matrix, right], -1), torch.eye(size, dtype=matrix.dtype)
    for k in range(size):
        row = both[..., k : k + 1, :] / both[..., k : k + 1, k : k + 1]
        both = both - (both[..., k : k + 1] - axes[:, k : k + 1]) * row
    return both[..., size:]


#: Operators that ONNX lacks, or that its runtime has for float32 alone.
_REWRITES = {torch.ops.aten.linalg_solve.default: _solve}


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's remarks are for those who develop it."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(StringIO()),
            redirect_stderr(StringIO()),
        ):
            yield
    finally:
        logging.disable(before)
