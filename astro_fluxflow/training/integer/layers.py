"""Write ONNX nodes that work on 8-bit codes. Their maps are channels-last, which only a CPU runs."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import nn

from ...arrays.types import Array
from ..network import Block, Conv
from ..onnx_graph import Graph
from .activations import Activations
from .rounding import LARGEST, MIDDLE, Coding, rounded_weights

#: ONNX Runtime's own operators.
DOMAIN = "com.microsoft"
#: The code of 1 in a map of fractions, whose 0 is 0.
WHOLE = 255
FRACTIONS = Coding(np.array([MIDDLE / WHOLE]), np.array([1 / WHOLE]))


@dataclass(frozen=True)
class Codes:
    """Coded maps, whose pixels span ``span`` of the input's, and which lack a ``rim`` of those."""

    name: str
    coding: Coding
    span: int = 1
    rim: int = 0


def parameters(layer: Conv) -> tuple[Array, Array]:
    """Return a layer's weights and biases."""
    weight = layer.weight.detach().double().numpy()
    return weight, np.zeros(len(weight)) if layer.bias is None else layer.bias.detach().double().numpy()


class IntegerLayers(Graph):
    """Writes layers, scaled to hold what was ``seen`` in them."""

    def __init__(self, seen: Activations) -> None:
        super().__init__()
        self.seen = seen

    def array(self, values: Any, dtype: Any = np.float32) -> str:
        """Store an array, once for both branches if possible."""
        array = np.asarray(values, dtype)
        # ONNX Runtime is five times slower with weights that lie more than one graph above their layer.
        if self.depth > 1:
            return self.constant(array, dtype)
        content = repr((array.shape, array.dtype)).encode() + array.tobytes()
        return self.store(hashlib.sha256(content).hexdigest()[:12], array)

    def scale(self, factor: float = 1.0, zero: int = MIDDLE) -> tuple[str, str]:
        """Return what an operator takes after each tensor of codes."""
        return self.array(factor), self.array(zero, np.uint8)

    def below(self, count: str) -> str:
        """List the indices below the one number in ``count``."""
        return self.node("Range", self.constant(0), self.node("Squeeze", count), self.constant(1))

    def _integer_conv(
        self, codes: str, kernel: Array, factors: Array, offsets: Array, stride: int = 1
    ) -> str:
        return self.node(
            "QLinearConv",
            codes,
            *self.scale(),
            self.array(kernel, np.int8),
            self.array(factors),
            self.array(0, np.int8),
            *self.scale(),
            self.array(offsets, np.int32),
            domain=DOMAIN,
            channels_last=1,
            strides=[stride] * 2,
            pads=[int(kernel.shape[-1] == 3)] * 4,
        )

    def is_exact(self, like: str) -> str:
        """Say if the processor sums the largest products rightly. Without VNNI, an x86 clips their pairs."""
        channels = 32
        # A shape that depends on the input keeps this from being worked out by other means beforehand.
        sides = self.node("Min", self.node("Shape", like), self.constant([1]))
        shape = self.node("Mul", sides, self.constant([1, 1, 1, channels]))
        codes = self.node("Expand", self.array(MIDDLE + LARGEST, np.uint8), shape)
        kernel = np.full((channels, channels, 1, 1), LARGEST)
        sums = self._integer_conv(codes, kernel, np.ones(channels), np.full(channels, -channels * LARGEST**2))
        return self.node("Equal", self.node("DequantizeLinear", sums, *self.scale()), self.array(0))

    def rounded(
        self, layer: Conv, weight: Array, coding: Coding, taps: Sequence[int]
    ) -> tuple[Array, Array, Array]:
        """Round weights on some ``taps`` of a layer's kernel, for as many channels as are coded.

        Returns the integers, each row's unit, and the bias that makes the mean output right.
        """
        covered = np.arange(layer.weight.shape[1]).reshape(layer.size**2, -1)[list(taps)]
        mean = self.seen.means[layer]
        used = covered[:, : len(coding.step)].ravel()
        step = np.tile(coding.step, len(taps))
        mean_code = (mean[used] - np.tile(coding.centre, len(taps))) / step
        covariance = self.seen.covariances[layer][np.ix_(used, used)] / np.outer(step, step)
        integers, unit = rounded_weights(weight[:, np.isin(covered.ravel(), used)] * step, covariance)
        return integers, unit, weight @ mean[covered.ravel()] - unit * (integers @ mean_code)

    def convolved(self, layer: Conv, x: Codes, coding: Coding, mixing: Array = None) -> Codes:
        """Apply a layer and any ``mixing`` of its outputs, and give the result in this ``coding``."""
        weight, bias = (each if mixing is None else mixing @ each for each in parameters(layer))
        integers, unit, missing = self.rounded(layer, weight, x.coding, range(layer.size**2))
        kernel = integers.reshape(len(integers), layer.size, layer.size, -1).transpose(0, 3, 1, 2)
        offsets = ((bias + missing - coding.centre) / unit).round()
        output = self._integer_conv(x.name, kernel, unit / coding.step, offsets, layer.stride)
        return Codes(output, coding, x.span * layer.stride, x.rim)

    def conv(self, layer: Conv, x: Codes, like: Coding | None = None) -> Codes:
        """Apply a layer, whose output may have to be added to maps that are coded ``like`` this."""
        extremes = self.seen.outputs[layer]
        return self.convolved(layer, x, Coding.of(extremes) if like is None else like.stretched(extremes))

    def multiplied(self, x: Codes, integers: Array, unit: Array, bias: Array) -> str:
        """Multiply each pixel's codes by a matrix, and give floats."""
        operands = x.name, self.array(integers.T, np.int8), self.array(1), self.array(unit)
        zeros = self.array(MIDDLE, np.uint8), ""
        return self.node("MatMulIntegerToFloat", *operands, *zeros, self.array(bias), domain=DOMAIN)

    def added(self, first: Codes, second: Codes, extremes: Array) -> Codes:
        """Add maps whose sum has these ``extremes``."""
        coding = first.coding.stretched(extremes, first.coding.centre + second.coding.centre)
        terms = [part for x in (first, second) for part in (x.name, *self.scale(x.coding.over(coding)))]
        return replace(
            first, name=self.node("QLinearAdd", *terms, *self.scale(), domain=DOMAIN), coding=coding
        )

    def weighted(self, x: Codes, fractions: Codes) -> Codes:
        """Multiply maps that are centred on zero by fractions."""
        factors = x.name, *self.scale(), fractions.name, *self.scale(1 / WHOLE, 0)
        return replace(x, name=self.node("QLinearMul", *factors, *self.scale(), domain=DOMAIN))

    def hidden(self, block: Block, x: Codes) -> Codes:
        """Apply a block's first layer and its ReLU."""
        return self.convolved(block.first, x, Coding.rectified(self.seen.inputs[block.second]))

    def block(self, block: Block, x: Codes) -> Codes:
        """Apply a residual block."""
        change = self.conv(block.second, self.hidden(block, x), x.coding)
        return self.added(x, change, self.seen.outputs[block])

    def layers(self, layers: nn.Module, x: Codes, like: Coding | None = None) -> Codes:
        """Apply a block, or a sequence of blocks and convolutions. ``like`` is for the last of them."""
        if isinstance(layers, Conv):
            return self.conv(layers, x, like)
        if isinstance(layers, Block):
            return self.block(layers, x)
        *earlier, last = layers.children()
        for each in earlier:
            x = self.layers(each, x)
        return self.layers(last, x, like)

    def cropped(self, x: Codes, rim: int) -> Codes:
        """Drop all of a ``rim``, in the input's pixels."""
        width = (rim - x.rim) // x.span
        limits = map(self.constant, ([width] * 2, [-width] * 2, [1, 2]))
        return replace(x, name=self.node("Slice", x.name, *limits), rim=rim)

    def doubled(self, x: Codes) -> Codes:
        """Repeat each pixel along both axes. Resize is several times slower in this layout."""
        channels = len(x.coding.step)
        wide = self.node("Reshape", self.node("Concat", x.name, x.name, axis=3), self.constant([0, 0, -1]))
        shape = self.node("Mul", self.node("Shape", x.name, end=3), self.constant([1, 2, 2]))
        shape = self.joined(shape, self.constant([channels]))
        output = self.node("Reshape", self.node("Concat", wide, wide, axis=2), shape)
        return replace(x, name=output, span=x.span // 2)
