"""The network of the default recipe and of FIRM: a small residual U-Net on the survey grid.

It has no normalisation layers, so a pixel's output depends only on its neighbourhood and tiles
agree. In training mode it wraps around the edges, as the simulated scenes do. Otherwise it leaves
out most of the rim that lies within its reach of them, and answers zero there.

A joint network takes the bands of one sky along its first axis, in any number and order. It pools
their features, runs its trunk once, and gives each band a thin head of its own.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

#: Image sides must be multiples of this.
STRIDE = 4
#: How far the network sees, in survey pixels.
REACH = 36
#: The rims, in survey pixels, that the middle and the top decoder can do without.
MIDDLE_RIM = REACH - 8
TOP_RIM = REACH - 4
#: Keeps the bands' total weight above the error of ONNX Runtime's sigmoid.
LEAST_WEIGHT = 1e-4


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


class Conv(nn.Module):
    """A convolution whose weight is stored as a matrix, as the Muon optimiser needs."""

    def __init__(
        self, inputs: int, outputs: int, size: int, *, stride: int = 1, gain: float = 1.0, bias: bool = True
    ) -> None:
        super().__init__()
        self.size, self.stride = size, stride
        fan_in = inputs * size**2
        self.weight = nn.Parameter(torch.randn(outputs, fan_in) * gain / fan_in**0.5)
        self.bias: Any = nn.Parameter(torch.zeros(outputs)) if bias else None

    def kernel(self) -> Tensor:
        """Return the weight in the shape that convolutions take."""
        return self.weight.view(len(self.weight), self.size, self.size, -1).permute(0, 3, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        """Convolve, and pad with zeros unless training."""
        padding = 1 if self.size == 3 and not self.training else 0
        return functional.conv2d(x, self.kernel(), self.bias, self.stride, padding)


def _wrap(module: nn.Module, x: Tensor, pad: int) -> Tensor:
    return _Wrap.apply(x, pad) if module.training else x


class Block(nn.Module):
    """A residual block of two convolutions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = Conv(width, width, 3, gain=1.4), Conv(width, width, 3, gain=0.3)

    def forward(self, x: Tensor) -> Tensor:
        """Add the block's change to ``x``."""
        return x + self.second(self.first(_wrap(self, x, 2)).relu_())


def _crop(module: nn.Module, x: Tensor, rim: int) -> Tensor:
    return x if module.training else x[..., rim:-rim, rim:-rim]


def _doubled(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2.0)


@dataclass(frozen=True)
class _Bands:
    """Moves features between bands and their scenes.

    ``scene_bands`` has a row for each scene, with a 1 for each of its bands. Without it there is one scene.
    """

    scene_bands: Tensor | None

    def total(self, x: Tensor) -> Tensor:
        """Sum over the bands of each scene."""
        return x.sum(0, keepdim=True) if self.scene_bands is None else _mixed(self.scene_bands, x)

    def spread(self, x: Tensor) -> Tensor:
        """Give each band its scene's features."""
        return x if self.scene_bands is None else _mixed(self.scene_bands.T, x)


def _mixed(matrix: Tensor, x: Tensor) -> Tensor:
    """Multiply along the first axis, and stay channels-last."""
    x = x.permute(0, 2, 3, 1)
    return (matrix @ x.flatten(1)).unflatten(1, x.shape[1:]).permute(0, 3, 1, 2)


class _Pool(nn.Module):
    """Averages the bands' features, by learnt weights that differ from pixel to pixel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = Conv(width, width, 1, gain=0.5)
        self.company = Conv(width, width, 1, gain=0.3, bias=False)
        self.scatter = Conv(width, width, 1, gain=0.3, bias=False)
        # Well below a half, a sigmoid is an exponential, and one band can far outweigh another.
        nn.init.constant_(self.gate.bias, -2.0)

    def forward(self, own: Tensor, bands: _Bands) -> tuple[Tensor, Tensor, Tensor]:
        """Return the scenes' features, each band's difference from the mean, and the others' weight."""
        weight = self.gate(own).sigmoid() + LEAST_WEIGHT
        share = weight / bands.spread(bands.total(weight))
        mean = bands.total(share * own)
        difference = own - bands.spread(mean)
        others = 1 - share
        # The trunk is told how many bands stand behind the mean, and how far they disagree.
        company = self.company(bands.total(share * others))
        scatter = self.scatter(bands.total(share * difference.abs()))
        return mean + company + scatter, difference, others


class _Colour(nn.Module):
    """Works out how one band differs from its scene, mostly at half the resolution."""

    def __init__(self, top: int, middle: int) -> None:
        super().__init__()
        self.skip = Conv(top, top, 1, bias=False)
        self.encode = nn.Sequential(Conv(top, top, 2, stride=2), Block(top))
        self.context = Conv(middle, top, 1, gain=0.5)
        self.decode = nn.Sequential(Block(top), Conv(top, top, 1, gain=0.5))

    def forward(self, difference: Tensor, others: Tensor, middle: Tensor, bands: _Bands) -> Tensor:
        coarse = _crop(self, self.encode(difference), MIDDLE_RIM // 2) + bands.spread(self.context(middle))
        coarse = _crop(self, self.decode(coarse), (TOP_RIM - MIDDLE_RIM) // 2)
        return self.skip(_crop(self, difference, TOP_RIM)) + _crop(self, others, TOP_RIM) * _doubled(coarse)


class UNet(nn.Module):
    """Map ``inputs`` feature channels to ``outputs`` through three levels of ``widths``.

    For a scene of one band, the layers that make it ``joint`` add exactly nothing.
    """

    def __init__(self, inputs: int, outputs: int, widths: tuple[int, ...], *, joint: bool = False) -> None:
        super().__init__()
        top, middle, bottom = widths
        self.stem = Conv(inputs, top, 3)
        self.encode_top = Block(top)
        self.encode_middle = nn.Sequential(Conv(top, middle, 2, stride=2), Block(middle))
        self.bottom = nn.Sequential(
            Conv(middle, bottom, 2, stride=2),
            Block(bottom),
            Block(bottom),
            Conv(bottom, middle, 1, gain=0.5),
        )
        self.decode_middle = nn.Sequential(Block(middle), Conv(middle, top, 1, gain=0.5))
        self.decode_top = nn.Sequential(Block(top), Block(top))
        self.head = Conv(top, outputs, 1, gain=0.1)
        nn.init.constant_(self.head.bias, -1.0)
        self.joint = joint
        if joint:
            self.pool = _Pool(top)
            self.colour = _Colour(top, middle)

    def forward(self, features: Tensor, scene_bands: Tensor | None = None) -> Tensor:
        """Run the network on the bands of one scene, or of several with the ``scene_bands`` of `Batch`."""
        bands = _Bands(scene_bands)
        top = self.encode_top(self.stem(_wrap(self, features, 1)))
        if self.joint:
            top, difference, others = self.pool(top, bands)
        middle = self.encode_middle(top)
        bottom = _crop(self, self.bottom(middle), MIDDLE_RIM // 4)
        middle = _crop(self, middle, MIDDLE_RIM // 2) + _doubled(bottom)
        decoded = _crop(self, self.decode_middle(middle), (TOP_RIM - MIDDLE_RIM) // 2)
        top = self.decode_top[0](_crop(self, top, TOP_RIM) + _doubled(decoded))
        if self.joint:
            top = bands.spread(top) + self.colour(difference, others, middle, bands)
        top = self.decode_top[1](top)
        # The output is a logarithm of flux, too coarse in bfloat16.
        with torch.autocast(features.device.type, enabled=False):
            answer = self.head(top.float())
        return answer if self.training else functional.pad(answer, [TOP_RIM] * 4)
