"""`network.UNet` as an ONNX graph of 8-bit arithmetic, which finds only the posterior mean and its spread.

The pooling of the bands and the answer are in float32. As in `unet_graph`, one band skips the joint layers,
and several go through their own layers one at a time.
"""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import onnx
from onnx import TensorProto, helper

from ...arrays.types import Array
from ..network import LEAST_WEIGHT, MIDDLE_RIM, TOP_RIM, Block, Conv, UNet
from ..onnx_graph import Maps
from .activations import Activations
from .layers import DOMAIN, FRACTIONS, WHOLE, Codes, IntegerLayers, parameters
from .rounding import MIDDLE, Coding

# ONNX Runtime's fast convolution takes a multiple of this many channels.
_INPUT_MULTIPLE = 4
# The last layer's outputs for each unit of the scale: six for a fine pixel at scale 2, and three at 4.
_LAST_OUTPUTS = 16
# The bands are pooled in strips of so many rows, which stay in the processor's cache.
_STRIP_ROWS = 2
# A feature that varies less than this within an image is constant.
_EVEN = 1e-4


class IntegerGraph(IntegerLayers):
    """Writes a network of the default recipe, whose fine pixels are ``scale`` times smaller."""

    def __init__(self, network: UNet, scale: int, seen: Activations) -> None:
        super().__init__(seen)
        self.network = network
        self.fine_scale = scale
        self.last_block = cast(Block, network.decode_top[1])

    def _coded(self, features: str) -> Codes:
        """Code the channels that come before the state, which the posterior mean does not have."""
        extremes = self.seen.inputs[self.network.stem]
        count = extremes.shape[-1] - self.fine_scale**2
        count += -count % _INPUT_MULTIPLE
        # What describes a whole image, as its seeing does, needs no fine steps but may be unusual.
        room = np.where(np.median(np.ptp(extremes, axis=1), axis=0) < _EVEN, 2, 1)[:count]
        # QuantizeLinear needs a code for zero.
        low = room * extremes[:, 0, :count].min(axis=0, initial=0)
        step = Coding.spanning(low, room * extremes[:, 1, :count].max(axis=0, initial=0)).step
        zero = (-low / step).round()
        used = self.node("Slice", features, *map(self.constant, ([0], [count], [1])))
        codes = self.node("QuantizeLinear", used, self.array(step), self.array(zero, np.uint8), axis=1)
        return Codes(self.node("Transpose", codes, perm=[0, 2, 3, 1]), Coding((MIDDLE - zero) * step, step))

    def _encode_top(self, features: str) -> Codes:
        network = self.network
        like = Coding.of(self.seen.outputs[network.decode_top[0]])
        return self.block(network.encode_top, self.conv(network.stem, self._coded(features), like))

    def _trunk(self, top: Codes) -> tuple[Codes, Codes]:
        network = self.network
        inputs = self.seen.inputs
        middle = self.layers(network.encode_middle, top)
        bottom = self.doubled(self.cropped(self.layers(network.bottom, middle, middle.coding), MIDDLE_RIM))
        middle = self.added(self.cropped(middle, MIDDLE_RIM), bottom, inputs[network.decode_middle[0]])
        decoded = self.doubled(self.cropped(self.layers(network.decode_middle, middle, top.coding), TOP_RIM))
        top = self.added(self.cropped(top, TOP_RIM), decoded, inputs[network.decode_top[0]])
        return self.layers(network.decode_top[0], top), middle

    def _last_change(self, top: Codes) -> str:
        """Return the last block's share of the answer, in floats.

        Its rounding would show in every pixel. So it gives each fine pixel several times, with the codes
        shifted by equal parts of a step. Their mean has steps that are as many times finer.
        """
        block = self.last_block
        head = parameters(self.network.head)[0]
        pixels = self.fine_scale**2
        total = _LAST_OUTPUTS * self.fine_scale
        copies = np.ones(len(head), int)
        copies[:pixels] = (total - len(head[pixels:])) // pixels
        copies[-1] += total - copies.sum()
        outputs = np.repeat(np.arange(len(head)), copies)
        shifts = np.concatenate([np.arange(count) / count for count in copies])
        plain = Coding.spanning(self.seen.last_change[:, 0].min(0), self.seen.last_change[:, 1].max(0))
        shifted = Coding(plain.centre[outputs] + shifts * plain.step[outputs], plain.step[outputs])
        change = self.convolved(block.second, self.hidden(block, top), shifted, head[outputs])
        sums = np.eye(len(head))[:, outputs]
        return self.multiplied(change, sums, plain.step / copies, sums @ shifted.centre / copies)

    def _answer(self, top: Codes) -> str:
        weight, bias = parameters(self.network.head)
        # The head is given what the last block is, which the middle of its first kernel covers.
        first = self.last_block.first
        integers, unit, missing = self.rounded(first, weight, top.coding, taps=[first.size**2 // 2])
        direct = self.multiplied(top, integers, unit, bias + missing)
        answer = self.node("Transpose", self.node("Add", direct, self._last_change(top)), perm=[0, 3, 1, 2])
        return self.node("Pad", answer, self.constant([0, 0, TOP_RIM, TOP_RIM] * 2))

    def _pool_strip(
        self, codes: str, ones: str, own: Coding, pooled: Coding, difference: Coding
    ) -> list[str]:
        """Follow `network._Pool` on a row of codes for each band, in units of their steps."""
        pool = self.network.pool

        def summed(x: str) -> str:
            return self.node("MatMul", ones, x)

        def product(x: str, matrix: Array, added: str) -> str:
            pixels = self.node("Reshape", x, self.constant([-1, len(matrix)]))
            return self.node("Gemm", pixels, self.array(matrix.T), added)

        x = self.node("Cast", codes, to=TensorProto.FLOAT)
        gate, bias = parameters(pool.gate)
        weight = self.node(
            "Sigmoid", product(x, gate * own.step, self.array(bias + gate @ (own.centre - MIDDLE * own.step)))
        )
        weight = self.node(
            "Add", self.node("Reshape", weight, self.node("Shape", x)), self.array(LEAST_WEIGHT)
        )
        share = self.node("Div", weight, summed(weight))
        mean = summed(self.node("Mul", share, x))
        offset = self.node("Sub", x, mean)

        company, scatter = (parameters(each)[0] / own.step[:, None] for each in (pool.company, pool.scatter))
        told = self.array(company.sum(axis=1) + (own.centre - pooled.centre) / own.step - MIDDLE)
        told = product(summed(self.node("Mul", share, share)), -company, told)
        told = product(summed(self.node("Mul", share, self.node("Abs", offset))), scatter * own.step, told)
        sky = self.node("Add", mean, self.node("Reshape", told, self.constant([1, -1])))
        return [
            self.node("QuantizeLinear", sky, *self.scale(pooled.over(own))),
            self.node("QuantizeLinear", offset, *self.scale(difference.over(own))),
            self.node("BitwiseNot", self.node("QuantizeLinear", share, *self.scale(1 / WHOLE, 0))),
        ]

    def _each_own(self, features: str, bands: str) -> Codes:
        """Stack each band's own features."""
        written: list[Codes] = []

        def encode(index: str) -> list[str]:
            band = self.node("Gather", features, self.node("Unsqueeze", index, self.constant([0])))
            written.append(self._encode_top(band))
            return [written[0].name]

        (stack,) = self.for_each_index(self.below(bands), encode)
        return replace(written[0], name=stack)

    def _pool(self, owns: Codes, bands: str) -> list[Codes]:
        """Return the sky's features, each band's difference from the mean, and the others' weight.

        Their axes are the strip, the band, and all the rest.
        """
        inputs = self.seen.inputs
        own = owns.coding
        pooled = own.stretched(inputs[self.network.encode_middle[0]])
        difference = own.stretched(inputs[self.network.colour.skip], 0 * own.centre)
        count = self.node("Div", self.node("Shape", owns.name, start=2, end=3), self.constant([_STRIP_ROWS]))
        strips = self.node("Reshape", owns.name, self.joined(bands, count, self.constant([-1])))
        ones = self.node("Expand", self.array(1), self.joined(self.constant([1]), bands))

        def pool(index: str) -> list[str]:
            return self._pool_strip(self.node("Gather", strips, index, axis=1), ones, own, pooled, difference)

        return list(map(Codes, self.for_each_index(self.below(count), pool), (pooled, difference, FRACTIONS)))

    def _colour(self, difference: Codes, others: Codes, context: Codes, like: Coding) -> Codes:
        """Follow `network._Colour` for one band."""
        colour = self.network.colour
        coarse = self.cropped(self.layers(colour.encode, difference), MIDDLE_RIM)
        block, up = colour.decode
        coarse = self.layers(block, self.added(coarse, context, self.seen.inputs[block]))
        coarse = self.convolved(
            cast(Conv, up), coarse, like.stretched(self.seen.outputs[up], 0 * like.centre)
        )
        fine = self.weighted(self.doubled(self.cropped(coarse, TOP_RIM)), self.cropped(others, TOP_RIM))
        skip = self.conv(colour.skip, self.cropped(difference, TOP_RIM), like)
        return self.added(fine, skip, self.seen.outputs[colour])

    def _together(self, features: str) -> str:
        network = self.network
        bands = self.node("Shape", features, end=1)
        owns = self._each_own(features, bands)
        shape = self.node("Shape", owns.name, start=1)
        sky, *stacks = self._pool(owns, bands)
        top, middle = self._trunk(replace(sky, name=self.node("Reshape", sky.name, shape)))
        like = Coding.of(self.seen.outputs[network.colour.encode[0]])
        context = self.conv(network.colour.context, middle, like)

        def decode(index: str) -> list[str]:
            difference, others = (
                replace(x, name=self.node("Reshape", self.node("Gather", x.name, index, axis=1), shape))
                for x in stacks
            )
            change = self._colour(difference, others, context, top.coding)
            return [self._answer(self.added(top, change, self.seen.inputs[self.last_block]))]

        (answers,) = self.for_each_index(self.below(bands), decode)
        return self.node("Squeeze", answers, self.constant([1]))

    def _alone(self, features: str) -> str:
        return self._answer(self._trunk(self._encode_top(features))[0])

    def model(self) -> onnx.ModelProto:
        """Return the model that maps ``features`` to ``answer``, and says if this processor is ``exact``."""
        features = Maps("features", self.network.stem.kernel().shape[1], batch="batch")
        exact = helper.make_tensor_value_info(
            self.renamed(self.is_exact(features.name), "exact"), TensorProto.BOOL, None
        )
        if self.network.joint:
            alone, together = (partial(write, features.name) for write in (self._alone, self._together))
            answer = self.either(self.is_single(features), alone, together)
        else:
            answer = self._alone(features.name)
        model = self.finished(features, answer, len(self.network.head.weight))
        model.graph.output.append(exact)
        model.opset_import.append(helper.make_opsetid(DOMAIN, 1))
        return model
