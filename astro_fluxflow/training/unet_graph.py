"""`network.UNet` as an ONNX graph that is arranged for speed and memory.

One band skips the joint layers. Several go through their own layers one at a time, so that only one
set of feature maps is kept for each.
"""

from typing import Any

import numpy as np
import onnx
from torch import nn

from .network import LEAST_WEIGHT, MIDDLE_RIM, STRIDE, TOP_RIM, Block, Conv, UNet
from .onnx_graph import Graph, Maps

# ONNX Runtime's fast layout takes fewer input channels than this, or a multiple of it.
_STEM_CHANNELS = 16
# This divides any image's pixels. More strips are no faster on a CPU, and slower on a GPU.
_STRIPS = STRIDE**2


class UNetGraph(Graph):
    """Writes a network's layers. The weights keep their names and shapes, for fine-tuning."""

    def __init__(self, network: UNet) -> None:
        super().__init__()
        self.network = network
        self.names = {module: name for name, module in network.named_modules()}

    def _parameter(self, layer: Conv, name: str, *shape: int) -> str:
        stored = self.store(f"{self.names[layer]}.{name}", getattr(layer, name).detach().numpy())
        if layer is not self.network.head:
            stored = self.working(stored)
        return self.node("Reshape", stored, self.constant(shape))

    def _kernel(self, layer: Conv) -> str:
        weight = self._parameter(layer, "weight", len(layer.weight), layer.size, layer.size, -1)
        return self.node("Transpose", weight, perm=[0, 3, 1, 2])

    def _bias(self, layer: Conv) -> list[str]:
        return [] if layer.bias is None else [self._parameter(layer, "bias", -1)]

    def convolved(self, layer: Conv, x: Maps, *weights: str, **changes: Any) -> Maps:
        """Apply ``weights`` in the manner of a layer."""
        geometry = {
            "kernel_shape": [layer.size] * 2,
            "strides": [layer.stride] * 2,
            "pads": [int(layer.size == 3)] * 4,
        }
        output = self.node("Conv", x, *weights, **geometry)
        return self.named(output, x, channels=len(layer.weight), step=x.step * layer.stride, **changes)

    def layer(self, module: nn.Module, x: Maps) -> Maps:
        """Apply a convolution, a residual block or a sequence of them."""
        if isinstance(module, Conv):
            return self.convolved(module, x, self._kernel(module), *self._bias(module))
        if isinstance(module, Block):
            hidden = self.apply("Relu", self.layer(module.first, x))
            return self.apply("Add", self.layer(module.second, hidden), x)
        for each in module.children():
            x = self.layer(each, x)
        return x

    def _channels(self, tensor: Maps | str, start: int, stop: int) -> str:
        return self.node("Slice", tensor, self.constant([start]), self.constant([stop]), self.constant([1]))

    def _encode_top(self, features: Maps) -> Maps:
        stem = self.network.stem
        features = self.named(self.working(features), features)
        total = None
        for start in range(0, features.channels, _STEM_CHANNELS):
            stop = min(start + _STEM_CHANNELS, features.channels)
            part = self.named(self._channels(features, start, stop), features, channels=stop - start)
            kernel = self._channels(self._kernel(stem), start, stop)
            if total is None:
                total = self.convolved(stem, part, kernel, *self._bias(stem))
            else:
                total = self.apply("Add", self.convolved(stem, part, kernel), total)
        assert total is not None
        return self.layer(self.network.encode_top, total)

    def sliced(self, x: Maps, rim: int) -> Maps:
        """Drop all of a ``rim``, in the input's pixels."""
        width = (rim - x.rim) // x.step
        limits = map(self.constant, ([width] * 2, [-width] * 2, [2, 3]))
        return self.named(self.node("Slice", x, *limits), x, rim=rim)

    def _cropped(self, x: Maps, rim: int) -> Maps:
        """Do as `sliced` by a convolution, which stays in the fast layout."""
        kernel = np.zeros((x.channels, 1, 3, 3), np.float32)
        kernel[..., 1, 1] = 1
        dilations = [(rim - x.rim) // x.step] * 2
        output = self.node("Conv", x, self.floats(kernel), dilations=dilations, group=x.channels)
        return self.named(output, x, rim=rim)

    def _rejoined(self, x: Maps, plain: Maps) -> Maps:
        """Add maps in the plain layout, by a convolution, so that the sum stays in the fast one."""
        ones = self.floats(np.ones((x.channels, 1, 1, 1)))
        return self.apply("Add", self.apply("Conv", plain, ones, group=x.channels), x)

    def doubled(self, x: Maps) -> Maps:
        """Repeat each pixel along both axes."""
        scales = self.constant([1, 1, 2, 2], np.float32)
        output = self.node(
            "Resize", x, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
        )
        return self.named(output, x, step=x.step // 2)

    def _trunk(self, top: Maps) -> tuple[Maps, Maps]:
        network = self.network
        middle = self.layer(network.encode_middle, top)
        bottom = self._cropped(self.layer(network.bottom, middle), MIDDLE_RIM)
        middle = self.apply("Add", self._cropped(middle, MIDDLE_RIM), self.doubled(bottom))
        decoded = self._cropped(self.layer(network.decode_middle, middle), TOP_RIM)
        top = self.apply("Add", self._cropped(top, TOP_RIM), self.doubled(decoded))
        return self.layer(network.decode_top[0], top), middle

    def _alone(self, features: Maps) -> Maps:
        top, _ = self._trunk(self._encode_top(features))
        return self._answer(top)

    def _answer(self, top: Maps) -> Maps:
        top = self.apply("Cast", self.layer(self.network.decode_top[1], top), to=onnx.TensorProto.FLOAT)
        answer = self.layer(self.network.head, top)
        return self.named(
            self.node("Pad", answer, self.constant([0, 0, TOP_RIM, TOP_RIM] * 2)), answer, rim=0
        )

    def _product(self, layer: Conv, x: str) -> str:
        """Apply a layer of one pixel to rows of channels."""
        x = self.node("MatMul", self._parameter(layer, "weight", len(layer.weight), -1), x)
        return x if layer.bias is None else self.node("Add", x, self._parameter(layer, "bias", -1, 1))

    def _weight(self, gate: Maps | str) -> str:
        return self.node("Add", self.node("Sigmoid", gate), self.floats(LEAST_WEIGHT))

    def _pool_strip(self, own: str, ones: str) -> list[str]:
        pool = self.network.pool
        shape = self.node("Shape", own, start=1)

        def summed(x: str) -> str:
            # A matrix product is several times faster than ReduceSum.
            return self.node("Reshape", self.node("MatMul", ones, self.node("Flatten", x)), shape)

        weight = self._weight(self._product(pool.gate, own))
        total = summed(weight)
        share = self.node("Div", weight, total)
        mean = summed(self.node("Mul", share, own))
        company = self.node("Sub", self.floats(1), summed(self.node("Mul", share, share)))
        scatter = summed(self.node("Mul", share, self.node("Abs", self.node("Sub", own, mean))))
        told = self.node("Add", self._product(pool.company, company), self._product(pool.scatter, scatter))
        return [self.node("Add", mean, told), mean, total]

    def _pool(self, own: Maps) -> list[Maps]:
        """Return the sky's features, the bands' mean and their total weight.

        It goes a strip at a time, so that the many steps stay in the processor's cache.
        """
        strips = self.node("Reshape", own, self.constant([0, 0, _STRIPS, -1]))
        row = self.joined(self.constant([1]), self.node("Shape", own, end=1))
        ones = self.node("Expand", self.floats(1), row)
        stacks = self.for_each_index(
            self.constant(range(_STRIPS)),
            lambda index: self._pool_strip(self.node("Gather", strips, index, axis=2), ones),
        )
        whole = self.joined(self.constant([1]), self.node("Shape", own, start=1))
        ordered = [self.node("Transpose", each, perm=[1, 0, 2]) for each in stacks]
        return [self.named(self.node("Reshape", each, whole), own, batch=1) for each in ordered]

    def _together(self, features: Maps) -> Maps:
        colour = self.network.colour
        owns = self.for_each_band(features, self._encode_top)
        pooled, mean, total = self._pool(owns)
        total = self.sliced(total, TOP_RIM)
        top, middle = self._trunk(pooled)
        context = self.layer(colour.context, middle)
        # ONNX Runtime 1.22 aborts on a convolution whose output goes only into a loop.
        context = self.apply("Reshape", context, self.node("Shape", context))
        top = self.apply("Sub", top, self.layer(colour.skip, self.sliced(mean, TOP_RIM)))

        def decode(own: Maps) -> Maps:
            coarse = self._cropped(self.layer(colour.encode, self.apply("Sub", own, mean)), MIDDLE_RIM)
            coarse = self._cropped(self.layer(colour.decode, self._rejoined(coarse, context)), TOP_RIM)
            own = self.sliced(own, TOP_RIM)
            # Working the weight out again halves the memory that a band needs.
            share = self.node("Div", self._weight(self.layer(self.network.pool.gate, own)), total)
            others = self.node("Sub", self.floats(1), share)
            shared = self.apply("Add", top, self.apply("Mul", self.doubled(coarse), others))
            return self._answer(self._rejoined(self.layer(colour.skip, own), shared))

        return self.for_each_band(owns, decode)

    def answer(self, features: Maps) -> str:
        """Write the whole network."""
        if not self.network.joint:
            return self._alone(features).name
        return self.either(
            self.is_single(features), lambda: self._alone(features), lambda: self._together(features)
        )

    def model(self) -> onnx.ModelProto:
        """Return the model that maps ``features`` to ``answer``."""
        features = Maps("features", self.network.stem.kernel().shape[1], batch="batch")
        return self.finished(features, self.answer(features), len(self.network.head.weight))
