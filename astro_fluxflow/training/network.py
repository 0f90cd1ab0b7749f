"""The network of the default recipe and of FIRM: a small residual U-Net on the survey grid.

It has no normalisation layers, so a pixel's output depends only on its neighbourhood and tiles
agree. In training mode it wraps around the edges, as the simulated scenes do. Otherwise it leaves
out most of the rim that lies within its reach of them, and answers zero there.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

#: Image sides must be multiples of this.
STRIDE = 4
#: How far the network sees, in survey pixels.
REACH = 36
# In survey pixels: the rims that the middle and the top decoder can do without.
_MIDDLE_RIM, _TOP_RIM = REACH - 8, REACH - 4
_STEM_CHANNELS = 16


class _Wrap(torch.autograd.Function):
    """Circular padding that stays channels-last, which torch's own does not."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, pad: int) -> Tensor:
        ctx.pad = pad
        x = torch.cat([x[:, :, -pad:], x, x[:, :, :pad]], 2)
        return torch.cat([x[..., -pad:], x, x[..., :pad]], 3)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        pad, (outer,) = ctx.pad, gradients
        for axis in (3, 2):
            inner = outer.narrow(axis, pad, outer.shape[axis] - 2 * pad).clone()
            inner.narrow(axis, 0, pad).add_(outer.narrow(axis, -pad, pad))
            inner.narrow(axis, -pad, pad).add_(outer.narrow(axis, 0, pad))
            outer = inner
        return outer, None


class _Conv(nn.Module):
    """A convolution whose weight is stored as a matrix, as the Muon optimiser needs."""

    def __init__(self, inputs: int, outputs: int, size: int, *, stride: int = 1, gain: float = 1.0) -> None:
        super().__init__()
        self.size, self.stride = size, stride
        fan_in = inputs * size**2
        self.weight = nn.Parameter(torch.randn(outputs, fan_in) * gain / fan_in**0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def kernel(self) -> Tensor:
        return self.weight.view(len(self.bias), self.size, self.size, -1).permute(0, 3, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        padding = 1 if self.size == 3 and not self.training else 0
        return functional.conv2d(x, self.kernel(), self.bias, self.stride, padding)


def _wrap(module: nn.Module, x: Tensor, pad: int) -> Tensor:
    return _Wrap.apply(x, pad) if module.training else x


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = _Conv(width, width, 3, gain=1.4), _Conv(width, width, 3, gain=0.3)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(_wrap(self, x, 2)).relu_())


class _Crop(nn.Module):
    """Drop a rim, by a convolution, since a slice would take ONNX Runtime out of its fast layout."""

    kernel: Tensor
    bias: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("kernel", functional.pad(torch.ones(width, 1, 1, 1), [1] * 4), persistent=False)
        self.register_buffer("bias", torch.zeros(width), persistent=False)

    def forward(self, x: Tensor, rim: int) -> Tensor:
        if self.training:
            return x
        return functional.conv2d(x, self.kernel, self.bias, dilation=rim, groups=len(self.bias))


def _doubled(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2.0)


class UNet(nn.Module):
    """Map ``inputs`` feature channels to ``outputs`` through three levels of ``widths``."""

    def __init__(self, inputs: int, outputs: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        top, middle, bottom = widths
        self.stem = _Conv(inputs, top, 3)
        self.encode_top = _Block(top)
        self.encode_middle = nn.Sequential(_Conv(top, middle, 2, stride=2), _Block(middle))
        self.bottom = nn.Sequential(
            _Conv(middle, bottom, 2, stride=2),
            _Block(bottom),
            _Block(bottom),
            _Conv(bottom, middle, 1, gain=0.5),
        )
        self.decode_middle = nn.Sequential(_Block(middle), _Conv(middle, top, 1, gain=0.5))
        self.decode_top = nn.Sequential(_Block(top), _Block(top))
        self.head = _Conv(top, outputs, 1, gain=0.1)
        nn.init.constant_(self.head.bias, -1.0)
        self.crop_top, self.crop_middle = _Crop(top), _Crop(middle)

    def _split_stem(self, features: Tensor) -> Tensor:
        """Apply the stem to a few channels at a time, which ONNX Runtime does in its fast layout."""
        kernel = self.stem.kernel()
        first, *others = (
            functional.conv2d(
                features[:, at : at + _STEM_CHANNELS],
                kernel[:, at : at + _STEM_CHANNELS],
                self.stem.bias * (at == 0),
                padding=1,
            )
            for at in range(0, kernel.shape[1], _STEM_CHANNELS)
        )
        return sum(others, first)

    def forward(self, features: Tensor) -> Tensor:
        """Run the network."""
        top = self.encode_top(
            self.stem(_wrap(self, features, 1)) if self.training else self._split_stem(features)
        )
        middle = self.encode_middle(top)
        bottom = self.crop_middle(self.bottom(middle), _MIDDLE_RIM // 4)
        middle = self.decode_middle(self.crop_middle(middle, _MIDDLE_RIM // 2) + _doubled(bottom))
        middle = self.crop_top(middle, (_TOP_RIM - _MIDDLE_RIM) // 2)
        top = self.decode_top(self.crop_top(top, _TOP_RIM) + _doubled(middle))
        # The output is a logarithm of flux, too coarse in bfloat16.
        with torch.autocast(features.device.type, enabled=False):
            answer = self.head(top.float())
        return answer if self.training else functional.pad(answer, [_TOP_RIM] * 4)
