"""AdamW, as both papers use, or Muon, which learns several times faster on a small budget."""

import torch
from torch import Tensor, nn

_LAST_LAYERS = ("head", "out_conv")


def _muon(weights: list[Tensor]) -> torch.optim.Optimizer:
    """Return Muon on matrix views of the weights, since it takes no other shape."""
    matrices = [each.detach().view(len(each), -1) for each in weights]
    optimiser = torch.optim.Muon(matrices, weight_decay=0.03, adjust_lr_fn="match_rms_adamw")

    def share_gradients(*_: object) -> None:
        for matrix, weight in zip(matrices, weights, strict=True):
            matrix.grad = None if weight.grad is None else weight.grad.reshape(matrix.shape)

    optimiser.register_step_pre_hook(share_gradients)
    return optimiser


def build_optimisers(module: nn.Module, kind: str) -> dict[str, torch.optim.Optimizer]:
    """Return the optimisers, by their names in a checkpoint."""
    if kind == "adamw":
        return {"adam": torch.optim.AdamW(module.parameters(), weight_decay=1e-4, fused=True)}
    hidden: list[Tensor] = []
    others: list[Tensor] = []
    for name, parameter in module.named_parameters():
        (hidden if parameter.ndim > 1 and not name.startswith(_LAST_LAYERS) else others).append(parameter)
    return {"muon": _muon(hidden), "adam": torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0)}
