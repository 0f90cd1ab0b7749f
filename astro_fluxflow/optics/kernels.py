"""The finite convolution kernels that one observed PSF gives rise to."""

from dataclasses import dataclass

import numpy as np

from ..arrays import pyramid
from ..arrays.fourier import centred_kernel, radii, taper, transfer
from ..arrays.types import Image
from . import psf

#: Noise-to-signal power ratios of the Wiener filters, mildest first.
WIENER_NOISE = (5e-2, 4e-3, 3e-4)
#: How far the Wiener kernels reach, in survey pixels.
WIENER_REACH = 20
#: The number of `Kernels.descriptors`.
DESCRIPTORS = 3 + len(WIENER_NOISE)

# At least twice `psf.STAMP_SIZE`, so that a product of two stamps' spectra does not wrap around.
_GRID = (128, 128)


@dataclass(frozen=True)
class Kernels:
    """Kernels on the survey grid.

    Attributes
    ----------
    stack
        The blur that turns reduced fine-grid light into the observed image, then the Wiener
        filter for each of `WIENER_NOISE`.
    descriptors
        Numbers of order one that tell a network how a point source looks: the width, the
        ellipticity, and the peak that each Wiener filter leaves.
    """

    stack: Image
    descriptors: Image


def build_kernels(stamp: Image, target: psf.GaussianMixture, scale: int) -> Kernels:
    """Derive the kernels of a standardised PSF stamp for an output at the ``target`` PSF.

    The blur is the observed PSF divided by the response of `pyramid.reduce` to a star at the
    target PSF, so that such a star is observed exactly as ``stamp``.
    """
    size = psf.STAMP_SIZE
    star = pyramid.reduce(psf.target_stamp(target, size * scale, psf.SURVEY_PIXEL / scale), scale)
    observed = transfer(stamp, _GRID)
    stack = [centred_kernel(observed / transfer(star, _GRID), _GRID, size)]
    window = taper(radii(size), WIENER_REACH / 2, WIENER_REACH + 1)
    for noise in WIENER_NOISE:
        stack.append(window * centred_kernel(observed.conj() / (abs(observed) ** 2 + noise), _GRID, size))
    kernels = np.stack([kernel / kernel.sum() for kernel in stack])

    width = psf.fwhm(stamp)
    shape = psf.ellipticity(stamp, width)
    # Beyond 3.3" of seeing, the strongest filters outgrow their window and can leave a negative peak.
    peaks = abs((kernels[1:] * stamp[::-1, ::-1]).sum(axis=(1, 2)))
    descriptors = [2 * np.log(width / 4.5), 10 * shape.real, 10 * shape.imag, *np.log(8 * peaks)]
    return Kernels(kernels.astype(np.float32), np.array(descriptors, np.float32))
