"""FluxFlow's velocity network (its Appendix D), with layers named as its authors' checkpoints name them."""

import torch
from torch import Tensor, nn
from torch.nn import functional

#: Image sides must be multiples of this, and the network sees this far, in fine pixels.
STRIDE = 16
REACH = 112
_TIME = 256


def _conv(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.LeakyReLU(0.2))


class _Film(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.SiLU(), nn.Linear(_TIME, 2 * width))

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        both = self.mlp(time)[..., None, None]
        # Slices, since `chunk` exports as a sequence, which ONNX Runtime cannot make on a GPU.
        width = both.shape[1] // 2
        scale = both[:, :width]
        shift = both[:, width:]
        return x * (1 + scale) + shift


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1 = _conv(inputs, outputs)
        self.time_proj = _Film(outputs)
        self.conv2 = _conv(outputs, outputs)
        self.skip = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return self.conv2(self.time_proj(self.conv1(x), time)) + self.skip(x)


class FluxFlowNet(nn.Module):
    """Map the state, the interpolated input and a plane that holds the time to the velocity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.time_mlp = nn.Sequential(nn.Linear(_TIME, _TIME), nn.SiLU(), nn.Linear(_TIME, _TIME))
        widths = [2, width, 2 * width, 4 * width, 8 * width, 8 * width]
        for level in range(1, 5):
            self.add_module(f"enc{level}", _Block(widths[level - 1], widths[level]))
            self.add_module(f"up{level}", nn.ConvTranspose2d(widths[level + 1], widths[level], 2, 2))
            self.add_module(f"dec{level}", _Block(2 * widths[level], widths[level]))
        self.bottleneck = _Block(widths[-1], widths[-1])
        self.out_conv = nn.Conv2d(width, 1, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        """Run the network."""
        frequencies = 10000 ** -(torch.arange(_TIME // 2, device=features.device) / (_TIME // 2))
        phases = features[:, 2, 0, :1] * frequencies
        time = self.time_mlp(torch.cat([phases.sin(), phases.cos()], 1))
        x = features[:, :2].contiguous(memory_format=torch.channels_last)
        skips = []
        for level in range(1, 5):
            skips.append(self.get_submodule(f"enc{level}")(x, time))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.bottleneck(x, time)
        for level in range(4, 0, -1):
            joined = torch.cat([self.get_submodule(f"up{level}")(x), skips.pop()], 1)
            x = self.get_submodule(f"dec{level}")(joined, time)
        return self.out_conv(x)
