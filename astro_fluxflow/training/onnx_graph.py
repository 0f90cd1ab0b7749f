"""Write the nodes of an ONNX graph, and keep track of each tensor's shape.

ONNX Runtime keeps convolutions and sums in a fast memory layout only where it knows that the shapes agree.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..runtime.precision import WORKING_CAST

# Older releases of ONNX Runtime have no CUDA kernels for later versions of Pad and Resize.
OPSET = 18


@dataclass(frozen=True)
class Maps:
    """Feature maps, whose pixels span ``step`` of the input's, and which lack a ``rim`` of those."""

    name: str
    channels: int
    step: int = 1
    rim: int = 0
    batch: int | str = 1
    dtype: int = onnx.TensorProto.FLOAT

    def info(self) -> onnx.ValueInfoProto:
        """Describe the tensor, with one name for all sides of equal length."""
        sides = [f"{axis}_{self.step}_{self.rim}" for axis in "hw"]
        return helper.make_tensor_value_info(self.name, self.dtype, [self.batch, self.channels, *sides])


def _info(tensor: Maps | str) -> onnx.ValueInfoProto:
    return tensor.info() if isinstance(tensor, Maps) else helper.make_empty_tensor_value_info(tensor)


class Graph:
    """A graph that is being written. Its branches and loops see its tensors."""

    def __init__(self) -> None:
        self.initializers: list[onnx.TensorProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._maps: list[Maps] = []
        self.depth = 0
        self._numbers = itertools.count()

    def _name(self, kind: str) -> str:
        return f"{kind}_{next(self._numbers)}"

    def store(self, name: str, values: np.ndarray) -> str:
        """Keep an array in the file, once."""
        if all(each.name != name for each in self.initializers):
            self.initializers.append(numpy_helper.from_array(values, name))
        return name

    def constant(self, values: Any, dtype: Any = np.int64) -> str:
        """Add a small constant."""
        return self.node("Constant", value=numpy_helper.from_array(np.asarray(values, dtype)))

    def node(self, kind: str, *inputs: Maps | str, **attributes: Any) -> str:
        """Add an operator, and name its output."""
        output = self._name(kind)
        names = [each if isinstance(each, str) else each.name for each in inputs]
        self._nodes.append(helper.make_node(kind, names, [output], output, **attributes))
        return output

    def renamed(self, tensor: str, name: str) -> str:
        """Give another name to the output of a node that nothing uses yet."""
        (node,) = (each for each in self._nodes if tensor in each.output)
        node.output[0] = name
        return name

    def joined(self, *sides: str) -> str:
        """Join pieces of a shape."""
        return self.node("Concat", *sides, axis=0)

    def is_single(self, bands: Maps) -> str:
        """Say if there is only one band."""
        return self.node("Equal", self.node("Shape", bands, end=1), self.constant([1]))

    def working(self, tensor: Maps | str) -> str:
        """Cast floats to the working precision, which is float32 unless `to_float16` changes it."""
        output = self.node("Cast", tensor, to=onnx.TensorProto.FLOAT)
        self._nodes[-1].name = self._name(WORKING_CAST)
        return output

    def floats(self, values: Any) -> str:
        """Add a small constant of the working precision."""
        return self.working(self.constant(values, np.float32))

    def named(self, name: str, like: Maps, **changes: Any) -> Maps:
        """Declare the shape of an output."""
        self._maps.append(replace(like, name=name, **changes))
        return self._maps[-1]

    def apply(self, kind: str, first: Maps, *others: Maps | str, **attributes: Any) -> Maps:
        """Add an operator that keeps the shape of its first input."""
        return self.named(self.node(kind, first, *others, **attributes), first)

    def close(self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[Maps | str]) -> onnx.GraphProto:
        """Return the nodes that were added as a graph."""
        return helper.make_graph(
            self._nodes,
            self._name("graph"),
            inputs,
            [_info(each) for each in outputs],
            value_info=[each.info() for each in self._maps if each not in outputs],
        )

    def finished(self, features: Maps, answer: str, channels: int) -> onnx.ModelProto:
        """Return the model that maps features to an answer of so many channels."""
        graph = self.close([features.info()], [Maps(self.renamed(answer, "answer"), channels, batch="batch")])
        graph.initializer.extend(self.initializers)
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])

    @contextmanager
    def _nested(self) -> Iterator[None]:
        nodes = self._nodes
        maps = self._maps
        self._nodes = []
        self._maps = []
        self.depth += 1
        yield
        self.depth -= 1
        self._nodes = nodes
        self._maps = maps

    def _branch(self, write: Callable[[], Maps | str]) -> onnx.GraphProto:
        with self._nested():
            return self.close([], [write()])

    def either(
        self, condition: str, then: Callable[[], Maps | str], otherwise: Callable[[], Maps | str]
    ) -> str:
        """Run only one of two branches."""
        return self.node("If", condition, then_branch=self._branch(then), else_branch=self._branch(otherwise))

    def _scan(self, tensor: str, item: onnx.ValueInfoProto, outputs: Sequence[Maps | str]) -> onnx.NodeProto:
        names = [self._name("Scan") for _ in outputs]
        body = self.close([item], outputs)
        return helper.make_node("Scan", [tensor], names, names[0], body=body, num_scan_inputs=1)

    def for_each_band(self, bands: Maps, write: Callable[[Maps], Maps]) -> Maps:
        """Apply ``write`` to one band at a time."""
        stack = self.node("Unsqueeze", bands, self.constant([1]))
        with self._nested():
            band = replace(bands, name=self._name("band"), batch=1)
            output = write(band)
            scan = self._scan(stack, band.info(), [output])
        self._nodes.append(scan)
        return self.named(self.node("Squeeze", scan.output[0], self.constant([1])), output, batch=bands.batch)

    def for_each_index(self, indices: str, write: Callable[[str], Sequence[str]]) -> list[str]:
        """Stack each output of ``write`` for these indices."""
        with self._nested():
            index = helper.make_tensor_value_info(self._name("index"), onnx.TensorProto.INT64, [])
            scan = self._scan(indices, index, write(index.name))
        self._nodes.append(scan)
        return list(scan.output)
