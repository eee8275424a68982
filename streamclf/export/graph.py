"""Builds an ONNX graph from arithmetic on tensors. A Python int is an int64, a float a double."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from streamclf.arrays import Array
from streamclf.errors import LimitError, byte_size
from streamclf.version import __version__

DOUBLE, INT64 = TensorProto.DOUBLE, TensorProto.INT64
_OPSETS, _IR_VERSION = {"": 21, "ai.onnx.ml": 5}, 10
_ML_OPERATORS = ("LabelEncoder", "TreeEnsemble")
_MOST_BYTES = 1_900_000_000  # a protobuf message ends at 2 GiB


class Graph:
    """The nodes and constants that have been added so far."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._prefix = "_" * (1 + max(len(name) - len(name.lstrip("_")) for name in taken))
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._bytes = 0

    def input(self, name: str, dtype: str, shape: Sequence[int | str]) -> Tensor:
        self._inputs.append(_declared(name, dtype, shape))
        return Tensor(self, name)

    def output(self, name: str, tensor: Tensor, dtype: Any, *shape: int) -> None:
        self._nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        self._outputs.append(_declared(name, dtype, ["rows", *shape]))

    def constant(self, value: Any) -> Tensor:
        array, name = np.asarray(value), f"{self._prefix}c{len(self._constants)}"
        self._bytes += array.nbytes
        if self._bytes > _MOST_BYTES:
            raise LimitError(
                f"The graph would pass {byte_size(_MOST_BYTES)}, the limit of an ONNX file. Fit a "
                "model with fewer classes, features or levels."
            )
        self._constants.append(numpy_helper.from_array(array, name))
        return Tensor(self, name)

    def op(self, operator: str, *operands: Any, **attributes: Any) -> Tensor:
        names = [(x if isinstance(x, Tensor) else self.constant(x)).name for x in operands]
        result = f"{self._prefix}{len(self._nodes)}"
        domain = "ai.onnx.ml" if operator in _ML_OPERATORS else ""
        for key, value in attributes.items():
            if isinstance(value, np.ndarray):
                attributes[key] = numpy_helper.from_array(value)
        self._nodes.append(helper.make_node(operator, names, [result], domain=domain, **attributes))
        return Tensor(self, result)

    def finish(self, metadata: Mapping[str, str]) -> onnx.ModelProto:
        """The model, without the nodes and constants that no output needs."""
        needed, nodes = {output.name for output in self._outputs}, []
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        constants = [constant for constant in self._constants if constant.name in needed]
        model = helper.make_model(
            helper.make_graph(nodes[::-1], "streamclf", self._inputs, self._outputs, constants),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="streamclf",
            producer_version=__version__,
        )
        helper.set_model_props(model, dict(metadata))
        return model


def _declared(name: str, dtype: Any, shape: Sequence[int | str]) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, shape)


@dataclass(frozen=True)
class Tensor:
    """A value in a graph. Its methods add nodes, and mostly mean what NumPy's do."""

    graph: Graph
    name: str

    def op(self, operator: str, *others: Any, **attributes: Any) -> Tensor:
        return self.graph.op(operator, self, *others, **attributes)

    __add__, __sub__ = partialmethod(op, "Add"), partialmethod(op, "Sub")
    __mul__, __truediv__ = partialmethod(op, "Mul"), partialmethod(op, "Div")
    __neg__, __abs__ = partialmethod(op, "Neg"), partialmethod(op, "Abs")
    __lt__, __gt__ = partialmethod(op, "Less"), partialmethod(op, "Greater")
    __ge__, equals = partialmethod(op, "GreaterOrEqual"), partialmethod(op, "Equal")
    __and__, __or__ = partialmethod(op, "And"), partialmethod(op, "Or")
    __invert__, __matmul__ = partialmethod(op, "Not"), partialmethod(op, "MatMul")
    __mod__ = partialmethod(op, "Mod")  # of integers only

    def __floordiv__(self, divisor: int) -> Tensor:
        return (self - self % divisor) / divisor

    def where(self, if_true: Any, if_false: Any) -> Tensor:
        return self.op("Where", if_true, if_false)

    def cast(self, to: int) -> Tensor:
        return self.op("Cast", to=to)

    def as_float32(self) -> Tensor:
        """The doubles, rounded to the nearest float32."""
        return self.cast(TensorProto.FLOAT).cast(DOUBLE)

    def as_column(self) -> Tensor:
        return self.op("Unsqueeze", [1])

    def columns(self, places: Any) -> Tensor:
        return self.op("Gather", np.asarray(places, np.int64), axis=1)

    def across(self, reduction: str) -> Tensor:
        """The "Sum", "Max" or "Min" of each row, as a column."""
        return self.op(f"Reduce{reduction}", [1])

    def argmax(self) -> Tensor:
        return self.op("ArgMax", axis=1, keepdims=0)

    def pick(self, table: Any, **attributes: Any) -> Tensor:
        """`table[self]`, in which -1 is the last entry."""
        return self.graph.op("Gather", table, self, **attributes)

    def filled(self, row: Array) -> Tensor:
        """A matrix that has this row for each row of the tensor."""
        shape = self.op("Shape", end=1).op("Concat", [len(row)], axis=0)
        return self.graph.op("Expand", row[None], shape)

    def look_up(self, table: Mapping[Any, int]) -> Tensor:
        """The table's entry for each value, or -1."""
        if not table:
            return self.graph.op("Expand", -1, self.op("Shape"))
        is_text = isinstance(next(iter(table)), str)
        keys, entries = np.array(list(table), object if is_text else None), list(table.values())
        return self.op(
            "LabelEncoder",
            keys_tensor=keys,
            values_tensor=np.array(entries),
            default_tensor=np.array([-1]),
        )

    def rank_among(self, edges: Array) -> Tensor:
        """`np.searchsorted(edges, self)`, by bisection."""
        steps = max(len(edges).bit_length(), 1)
        top = np.inf if edges.dtype.kind == "f" else np.iinfo(np.int64).max
        padded = self.graph.constant(np.append(edges, [top] * (2**steps - len(edges))))
        found = self.graph.constant(0)
        for step in (2**power for power in reversed(range(steps))):
            found = (self > (found + (step - 1)).pick(padded)).where(found + step, found)
        return found

    def log1p(self) -> Tensor:
        """log(1 + x), corrected for the rounding of the sum."""
        whole = self + 1.0
        is_exact = (whole - 1.0).equals(self)
        corrected = whole.op("Log") * is_exact.where(1.0, self / (whole - 1.0))
        return whole.equals(1.0).where(self, corrected)

    def arcsinh(self) -> Tensor:
        """ONNX Runtime has the operator only for float32."""
        size, square = abs(self), self * self
        near = (size + square / ((square + 1.0).op("Sqrt") + 1.0)).log1p()
        return self.op("Sign") * (size > 1e8).where(size.op("Log") + np.log(2), near)


def side_by_side(matrices: Sequence[Tensor]) -> Tensor:
    return matrices[0].op("Concat", *matrices[1:], axis=1)
