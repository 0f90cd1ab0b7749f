"""Fit groups of overlapping sources to the Fourier modes of their cutouts, many groups at once.

Fluxes are linear, and are solved exactly at each step of a Levenberg-Marquardt search over the
profiles' parameters. Arrays run over groups first, and then over their members.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ..arrays.types import Array, Image, Mask
from .cutouts import Columns
from .profiles import (
    ELONGATION,
    INDEX,
    LOG_RADIUS,
    LOGIT_LIMIT,
    NUCLEUS,
    PARAMETERS,
    POSITION,
    USED,
    Kind,
    Modes,
    transforms,
    weighted_sums,
)

_MOST_STEPS = 20
# A search ends when its next step would gain less chi-square than this: a quarter of a sigma.
_TOLERANCE = 0.06
# The tolerance grows by this fraction for each unit of chi-square by which a rival fit is better.
_LAGGING = 0.4
# A step that would gain less than this needs no trial.
_LINEAR = 0.5
# A fit that is this much worse in chi-square than another has no probability.
_HOPELESS = 50
# In sigma: no other kind is tried for a source whose size, or half of whose flux, is this significant.
_BEYOND_DOUBT = 10
# The longest step in each parameter. The model is far from linear beyond it.
_LONGEST_STEP = np.array([2, 2, 0.7, 0.6, 0.6, 1.5, 1.5])
# In widths of its prior: how far a centre may move.
_LEASH = 2.5
_SMALLEST_RADIUS = 0.1
# An axis ratio of 0.08.
_MOST_ELONGATION = 2.5
# Keeps matrices that were summed in single precision positive.
_RIDGE = 2e-6

# The prior odds of each Kind. A source must gain about 22 in chi-square over its absence.
_LOG_PRIOR = np.array([np.log(0.3), np.log(0.55), np.log(0.15), 8.0])


@dataclass(frozen=True)
class Problem(Columns):
    """Groups to fit.

    ``data`` is (group, band, mode), in units of the noise and with the PSF's phase taken out, so that it
    should equal ``gain`` times the transform of the sources. Each parameter has a Gaussian prior of
    ``mean`` and ``width``, and is fixed where the width is zero. No radius exceeds ``largest``.
    ``value_count`` counts the real numbers in ``data`` that have any gain.
    """

    data: Array
    gain: Image
    mean: Image
    width: Image
    largest: Image
    value_count: Array


@dataclass(frozen=True)
class Solution(Columns):
    """Groups at one set of parameters, with the fluxes (group, band, member) that fit best there.

    ``cost`` is ``chi_square`` plus the priors' penalty. ``curvature`` and ``slope`` are the normal
    equations of the parameters, with the fluxes eliminated. ``flux_variance`` holds at fixed parameters,
    and ``flux_response`` says how the fluxes follow them.
    """

    parameters: Image
    kind: Array
    flux: Image
    chi_square: Image
    cost: Image
    curvature: Image
    slope: Image
    flux_variance: Image
    flux_response: Image


@dataclass(frozen=True)
class Estimates(Columns):
    """Each source fitted as a star, as a galaxy and as a galaxy with a nucleus, along the second axis.

    ``values`` are the parameters and then the flux in each band. Their ``covariance`` allows for
    the other members of the group.
    """

    probability: Image
    values: Image
    covariance: Image

    @classmethod
    def blank(cls, shape: tuple[int, ...], bands: int) -> "Estimates":
        """Return zeros for an array of sources."""
        size = PARAMETERS + bands
        shape = (*shape, Kind.ABSENT)
        return cls(np.zeros(shape), np.zeros((*shape, size)), np.zeros((*shape, size, size)))


def _with_diagonal(matrices: Image, added: Image) -> Image:
    result = matrices.copy()
    np.einsum("...ii->...i", result)[...] += added
    return result


def _diagonal(matrices: Image) -> Image:
    return matrices.diagonal(axis1=-2, axis2=-1)


def _free(problem: Problem, kind: Array) -> Mask:
    return USED[kind] & (problem.width > 0)


def _evaluate(problem: Problem, modes: Modes, parameters: Image, kind: Array) -> Solution:
    groups, members = kind.shape
    bands = problem.gain.shape[1]
    basis = transforms(parameters, kind, modes, derivatives=True).view(np.float32)
    profiles = basis[:, :, -1]
    basis = basis.reshape(groups, members * (PARAMETERS + 1), -1)
    gain = problem.gain.repeat(2, axis=-1)
    data = problem.data.view(np.float32)
    weighted = basis[:, None] * (gain * gain)[:, :, None]
    gram = (weighted.reshape(groups, -1, basis.shape[-1]) @ basis.mT).astype(float)

    gram = gram.reshape(groups, bands, members, PARAMETERS + 1, members, PARAMETERS + 1)
    overlaps = gram[:, :, :, -1, :, -1]
    mixed = gram[:, :, :, -1, :, :-1].reshape(groups, bands, members, -1)
    shapes = gram[:, :, :, :-1, :, :-1].reshape(groups, bands, members * PARAMETERS, -1)
    norms = _diagonal(overlaps)
    inverse = np.linalg.inv(_with_diagonal(overlaps, _RIDGE * norms + (norms == 0)))
    flux = (inverse @ ((gain * data) @ profiles.mT)[..., None])[..., 0]
    residual = data - gain * weighted_sums(flux, profiles)
    chi_square = np.einsum("gbm,gbm->g", residual, residual).astype(float)

    free = _free(problem, kind).reshape(groups, -1)
    scale = flux.repeat(PARAMETERS, axis=-1) * free[:, None]
    response = inverse @ mixed
    reduced = _with_diagonal(shapes - mixed.mT @ response, _RIDGE * _diagonal(shapes))
    curvature = (scale[..., :, None] * reduced * scale[..., None, :]).sum(axis=1)
    projections = ((gain * residual) @ basis.mT).reshape(groups, bands, members, -1)[..., :-1]
    slope = (scale * projections.reshape(scale.shape)).sum(axis=1)

    precision = np.where(free, problem.width.reshape(groups, -1), 1) ** -2.0
    offset = (parameters - problem.mean).reshape(groups, -1) * free
    return Solution(
        parameters=parameters,
        kind=kind,
        flux=flux,
        chi_square=chi_square,
        cost=chi_square + (precision * offset**2).sum(axis=1),
        curvature=_with_diagonal(curvature, precision),
        slope=slope - precision * offset,
        flux_variance=np.where(norms > 0, _diagonal(inverse), 0),
        flux_response=-response * scale[:, :, None],
    )


def _bounded(problem: Problem, parameters: Image, size: int) -> Image:
    # A bright neighbour's residual can outweigh any prior, and draw a faint source to itself.
    leash = _LEASH * problem.width[..., POSITION]
    anchor = problem.mean[..., POSITION]
    parameters[..., POSITION] = parameters[..., POSITION].clip(anchor - leash, anchor + leash)
    largest = problem.largest.clip(_SMALLEST_RADIUS, size / 3)
    parameters[..., LOG_RADIUS] = parameters[..., LOG_RADIUS].clip(np.log(_SMALLEST_RADIUS), np.log(largest))
    parameters[..., [INDEX, NUCLEUS]] = parameters[..., [INDEX, NUCLEUS]].clip(-LOGIT_LIMIT, LOGIT_LIMIT)
    elongation = np.linalg.norm(parameters[..., ELONGATION], axis=-1, keepdims=True)
    parameters[..., ELONGATION] /= np.maximum(elongation / _MOST_ELONGATION, 1)
    return parameters


def _misfit(problem: Problem, chi_square: Image) -> Image:
    """Return the reduced chi-square, or 1 if it is less."""
    return np.maximum(chi_square / problem.value_count.clip(1), 1)


def _signal(problem: Problem, solution: Solution) -> Image:
    """Return each member's flux summed over the bands, in units of their noise."""
    return (solution.flux * problem.gain[..., 1, None]).sum(axis=1)


def _newton_step(problem: Problem, solution: Solution, damping: Image, size: int) -> Image:
    """Return the step to the least cost, for the parameters that are not held at a limit."""
    parameters = solution.parameters
    nudge = 1e-6 * np.sign(solution.slope).reshape(parameters.shape)
    is_held = (_bounded(problem, parameters + nudge, size) - parameters) * nudge < 1e-13
    # A source is negative while a neighbour is too wide, and would then move in to hollow that out.
    is_held |= (_signal(problem, solution) < 0)[..., None]
    stiffness = damping[:, None] + 1e6 * is_held.reshape(solution.slope.shape)
    damped = _with_diagonal(solution.curvature, stiffness * _diagonal(solution.curvature))
    return np.linalg.solve(damped, solution.slope[..., None])[..., 0]


def solve(
    problem: Problem, modes: Modes, parameters: Image, kind: Array, rival: Image | None = None
) -> Solution:
    """Find each group's most probable parameters, starting from ``parameters``.

    A search is given up if it has no hope of nearing the cost of a ``rival`` fit.
    """
    best = _evaluate(problem, modes, parameters.copy(), kind.copy())
    rival = best.cost.copy() if rival is None else rival
    hopeless = rival + _HOPELESS * _misfit(problem, rival)
    damping = np.full(len(problem), 1e-4)
    active = np.arange(len(problem))
    present = best
    for _ in range(_MOST_STEPS):
        step = _newton_step(problem, present, damping[active], modes.size)
        # A fit that stays far behind its rival has little probability, and needs less precision.
        behind = (present.cost - rival[active]).clip(0)
        tolerance = _TOLERANCE * (_misfit(problem, present.chi_square) + _LAGGING * behind)
        expected = (step * present.slope).sum(axis=1)
        worthwhile = (expected > tolerance) & (present.cost - 3 * expected < hopeless[active])
        active = active[worthwhile]
        if not len(active):
            break
        problem = problem[worthwhile]
        step = step[worthwhile].reshape(len(active), -1, PARAMETERS)
        step /= np.maximum(abs(step / _LONGEST_STEP).max(axis=(1, 2), keepdims=True), 1)
        moved = _bounded(problem, best.parameters[active] + step, modes.size)
        trial = _evaluate(problem, modes, moved, kind[active])
        better = trial.cost < best.cost[active]
        best[active[better]] = trial[better]
        damping[active] = np.where(better, damping[active] / 5, np.maximum(10 * damping[active], 0.01))
        present = best[active]
    return best


def _extrapolated(problem: Problem, solution: Solution, size: int) -> Solution:
    """Take the step that a search found too small to try, so that its result does not depend on its path."""
    step = _newton_step(problem, solution, np.zeros(len(problem)), size)
    expected = (step * solution.slope).sum(axis=1) / _misfit(problem, solution.chi_square)
    # A search that is far from its end has been given up.
    step /= 1 + (expected[:, None] / _LINEAR) ** 2
    parameters = _bounded(problem, solution.parameters + step.reshape(solution.parameters.shape), size)
    step = (parameters - solution.parameters).reshape(step.shape)
    gained = (step * solution.slope).sum(axis=1).clip(0)
    return replace(
        solution,
        parameters=parameters,
        flux=solution.flux + (solution.flux_response @ step[:, None, :, None])[..., 0],
        chi_square=solution.chi_square - gained,
        cost=solution.cost - gained,
    )


def _occam(problem: Problem, solution: Solution) -> Image:
    """Return the logarithm of Laplace's evidence, without its chi-square."""
    widths = np.where(_free(problem, solution.kind), problem.width, 1)
    volume = np.linalg.slogdet(solution.curvature)[1] / 2 + np.log(widths).sum(axis=(1, 2))
    return (solution.chi_square - solution.cost) / 2 - volume


def _covariance(problem: Problem, solution: Solution, member: int) -> Image:
    """Return the covariance of one member's parameters and fluxes."""
    groups, size = solution.slope.shape
    own = np.eye(size)[member * PARAMETERS : (member + 1) * PARAMETERS]
    own = own * _free(problem, solution.kind)[:, member, :, None]
    response = np.concatenate([own, solution.flux_response[:, :, member]], axis=1)
    covariance = response @ np.linalg.solve(solution.curvature, response.mT)
    linear = np.concatenate([np.zeros((groups, PARAMETERS)), solution.flux_variance[..., member]], axis=1)
    return _with_diagonal(covariance, linear)


def _probabilities(
    chi_square: Image, evidence: Image, signal: Image, radius: Image, disguises: Image
) -> Image:
    """Weigh the kinds, which run along the last axis, for a source whose squared S/N is ``signal``.

    A star can pass for a small galaxy. Each of its ``disguises`` has the odds of that against a true
    galaxy, the usual RMS change of the star's pixels as a fraction, and the largest ``radius`` that it
    gives when the star is fitted as a galaxy.
    """
    extended = [Kind.GALAXY, Kind.NUCLEATED]
    both = np.isfinite(chi_square[:, [Kind.STAR, Kind.GALAXY]]).all(axis=1) & (signal > 0)
    gain = (chi_square[both, Kind.STAR] - chi_square[both][:, extended].min(axis=1)).clip(0)
    odds, change, largest = disguises[both].T
    doubt = change**2 * signal[both]
    odds = (odds * doubt / (1 + doubt) * np.exp(-gain / doubt / 2 - (radius[both] / largest) ** 4)).sum(
        axis=0
    )
    disguised = special.logsumexp(evidence[both][:, extended], axis=1) + np.log(odds.clip(1e-300))
    evidence[both, Kind.STAR] = np.logaddexp(evidence[both, Kind.STAR], disguised)
    return special.softmax(evidence, axis=1)


def _trial_kinds(best: Solution, allowed: Mask, member: int, kind: Kind) -> Array:
    """Change a member's kind. If it goes, the star nearest to it may be a galaxy that spans them both."""
    kinds = best.kind.copy()
    kinds[:, member] = kind
    if kind == Kind.ABSENT:
        positions = best.parameters[..., POSITION]
        distance = np.linalg.norm(positions - positions[:, [member]], axis=-1)
        nearest = np.arange(len(kinds)), np.where(kinds == Kind.ABSENT, np.inf, distance).argmin(axis=1)
        grows = (kinds[nearest] == Kind.STAR) & allowed[*nearest, Kind.GALAXY]
        kinds[nearest] = np.where(grows, Kind.GALAXY, kinds[nearest])
    return kinds


def _plausible(problem: Problem, best: Solution, member: int, disguises: Image) -> Mask:
    """Say which kinds the present fit of a member leaves worth trying."""
    errors = np.sqrt(
        _diagonal(_covariance(problem, best, member)) * _misfit(problem, best.chi_square)[:, None]
    )
    snr = np.linalg.norm(best.flux[..., member].clip(0) / errors[:, PARAMETERS:].clip(1e-300), axis=1)
    is_large = np.exp(best.parameters[:, member, LOG_RADIUS]) > 2 * disguises[..., 2].max(axis=1)
    is_resolved = (
        (best.kind[:, member] == Kind.GALAXY) & is_large & (errors[:, LOG_RADIUS] < 1 / _BEYOND_DOUBT)
    )
    plausible = np.ones((len(problem), len(Kind)), bool)
    plausible[:, Kind.STAR] = ~is_resolved
    plausible[:, Kind.ABSENT] = (snr < 2 * _BEYOND_DOUBT) | (best.kind[:, member] == Kind.ABSENT)
    return plausible


def classify(
    problem: Problem, modes: Modes, start: Solution, allowed: Mask, disguises: Image
) -> tuple[Solution, Estimates]:
    """Try each member in turn as each `Kind` that it is ``allowed`` to be, and keep the most probable.

    The whole group is fitted again for each trial. ``disguises`` are described in `_probabilities`.
    """
    best = start
    groups, members = best.kind.shape
    estimates = Estimates.blank((groups, members), best.flux.shape[1])
    for member in range(members):
        chi_square = np.full((groups, len(Kind)), np.inf)
        occam = np.zeros((groups, len(Kind)))
        possible = allowed[:, member] & _plausible(problem, best, member, disguises[:, member])
        trials = {}
        for kind in Kind:
            rows = np.flatnonzero(possible[:, kind])
            if not len(rows):
                continue
            kinds = _trial_kinds(best, allowed, member, kind)[rows]
            chosen = problem[rows]
            if (kinds == best.kind[rows]).all():
                trial = best[rows]
            else:
                trial = solve(chosen, modes, best.parameters[rows], kinds, best.cost[rows])
            trials[kind] = rows, trial
            trial = _extrapolated(chosen, trial, modes.size)
            chi_square[rows, kind] = trial.chi_square
            occam[rows, kind] = _occam(chosen, trial) + _LOG_PRIOR[kinds].sum(axis=1)
            if kind != Kind.ABSENT:
                values = np.concatenate([trial.parameters[:, member], trial.flux[..., member]], axis=1)
                estimates.values[rows, member, kind] = values
                estimates.covariance[rows, member, kind] = _covariance(chosen, trial, member)
                # A hole in a neighbour's light is no source.
                signal = _signal(chosen, trial)[:, member]
                occam[rows, kind] -= 1e9 * ((signal < 0) & allowed[rows, member, Kind.ABSENT])

        # Where no model fits, differences of chi-square mean less.
        misfit = _misfit(problem, chi_square.min(axis=1))
        as_star = estimates.values[:, member, Kind.STAR, PARAMETERS:]
        signal = (as_star**2 * (problem.gain**2).sum(axis=-1)).sum(axis=1)
        radius = np.exp(estimates.values[:, member, Kind.GALAXY, LOG_RADIUS])
        evidence = occam - chi_square / misfit[:, None] / 2
        probability = _probabilities(chi_square, evidence, signal, radius, disguises[:, member])
        present = probability[:, : Kind.ABSENT]
        estimates.probability[:, member] = present / present.sum(axis=1, keepdims=True).clip(1e-300)
        estimates.covariance[:, member] *= misfit[:, None, None, None]
        for kind, (rows, trial) in trials.items():
            won = probability[rows].argmax(axis=1) == kind
            best[rows[won]] = trial[won]
    return best, estimates
