import numpy as np
import pytest
import torch
from torch import nn

from astro_fluxflow.arrays.fourier import transfer
from astro_fluxflow.flow.firm import Firm
from astro_fluxflow.optics.operator import Component, Operator
from astro_fluxflow.optics.solve import DataStep
from astro_fluxflow.training.losses import firm_error

SHAPE = (8, 10)


@pytest.mark.parametrize("case", ["closed form", "weights", "varying PSF"])
def test_the_data_step_equals_a_dense_solve(case, scale):
    rng = np.random.default_rng(0)
    kernels, share = rng.random((2, 1, 5, 5)), rng.random(SHAPE)
    first, second = transfer(kernels / kernels.sum((2, 3), keepdims=True), SHAPE)
    varying = [Component(first, None, share), Component(second, None, 1 - share)]
    operator = Operator(varying if case == "varying PSF" else [Component(first, None)], scale)
    weight = (
        np.full(SHAPE, 2.0) if case == "closed form" else 3 * rng.random(SHAPE) * (rng.random(SHAPE) > 0.2)
    )
    data, prior = rng.normal(size=SHAPE), rng.normal(size=np.multiply(SHAPE, scale))

    matrix = operator.forward(np.eye(prior.size).reshape(-1, *prior.shape)).reshape(prior.size, -1).T
    coupling, weighted = 0.03 * scale**2, matrix.T * weight.ravel()
    normal = weighted @ matrix + coupling * np.eye(prior.size)
    expected = np.linalg.solve(normal, weighted @ data.ravel() + coupling * prior.ravel())
    # The closed form needs no iteration.
    step = DataStep(operator, data, weight, 0.03, iterations=0 if case == "closed form" else 60)
    np.testing.assert_allclose(step(prior).ravel(), expected, atol=1e-3)


def test_sampling_recovers_both_modes_of_a_bimodal_posterior():
    """One coordinate of a mixture of four Gaussians is observed. The other has modes of 0.3 and 0.7."""
    torch.manual_seed(0)
    centres = torch.tensor([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
    weights, firm, observed_axis = (
        torch.tensor([0.15, 0.35, 0.35, 0.15]),
        Firm(rho=0.01),
        torch.tensor([1.0, 0]),
    )
    network = nn.Sequential(nn.Linear(5, 48), nn.SiLU(), nn.Linear(48, 48), nn.SiLU(), nn.Linear(48, 2))

    def end_point(state, time, y):
        def solve(z):
            return (observed_axis * y + firm.rho * z) / (observed_axis + firm.rho)

        return firm.end_point(state, solve, lambda x: firm.damped(x, network(torch.cat([x, state, time], 1))))

    optimiser, steps = torch.optim.AdamW(network.parameters()), 1200
    for step in range(steps):
        truth = centres[torch.multinomial(weights, 256, replacement=True)] + 0.1 * torch.randn(256, 2)
        time, y = torch.rand(256, 1), truth[:, :1] + 0.02 * torch.randn(256, 1)
        state = time * truth + (1 - time) * torch.randn(256, 2)
        optimiser.zero_grad()
        firm_error(end_point(state, time, y) - truth, time).mean().backward()
        optimiser.param_groups[0]["lr"] = 0.01 * (1 - step / steps)
        optimiser.step()

    for y, upper in ((1.0, 0.3), (-1.0, 0.7)):
        state = torch.randn(4000, 2)
        with torch.no_grad():
            for index in range(50):
                state += (end_point(state, torch.full((4000, 1), index / 50), y) - state) / (50 - index)
        fractions = [((state[:, 1] - mode).abs() < 0.5).float().mean().item() for mode in (1, -1)]
        assert fractions == pytest.approx([upper, 1 - upper], abs=0.05)
        assert state[:, 0].mean().item() == pytest.approx(y, abs=0.05)
