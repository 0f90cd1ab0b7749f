"""What to tell the user of an input: how it is read, and reasons to doubt its output."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays.windows import whole
from ..io.fits_files import blaming, open_fits
from ..io.images.calibration import NANOMAGGY
from ..io.images.coadd import Coadd
from ..io.images.inputs import output_hdu
from ..io.images.labels import KINDS, kind_of
from ..io.images.reader import read_coadd
from ..io.output.bands import BandResult
from ..io.output.summary import noise_text, psf_origin, seeing_text
from ..io.output.writer import file_bytes
from ..io.wcs import pixel_arcsec
from ..psf.seeing import no_seeing
from ..runtime.card import ModelCard
from .field import Field, fields_of, fullest_first
from .plan import disk_needed

# In units of the noise: no subtracted sky is so far from zero.
_UNSUBTRACTED = 3
# Real fields give 0.3 to 0.8 with the right PSF.
_POOR_CHI_SQUARE = 1.5

_OUTPUT_CARDS = ("CREATOR", "AFFFMT", "IMGFILE", "MODFILE", "SRSCALE", "STEPS", "BUNIT", "BANDS", "FILTER")


def untrained_conditions(field: Field, card: ModelCard, unit: str | None) -> Iterator[str]:
    """Yield a warning of seeing, noise or a background that the model was not trained for."""
    if not card.suits_seeing(field.fwhm):
        yield 'the model was trained only for seeing of {:.1f}" to {:.1f}"'.format(*card.fwhm_range)
    if unit == NANOMAGGY and not card.noise_range[0] <= field.noise <= card.noise_range[1]:
        yield "the model was trained only for noise of {:g} to {:g} nanomaggies".format(*card.noise_range)
    if abs(field.sky_level) > _UNSUBTRACTED * field.noise:
        yield f"a background of {field.sky_level:.3g} a survey pixel stays in the image, as in the input"


def misfits(band: BandResult) -> Iterator[str]:
    """Yield a warning if a PSF that was not fitted to the stars leaves the data poorly fitted."""
    if band.psf.source != "stars" and band.chi_square > _POOR_CHI_SQUARE:
        origin = psf_origin(band.psf)
        yield f"the chi-square is {band.chi_square:.1f}; the PSF from {origin} may be wrong"


def _band_lines(coadd: Coadd, card: ModelCard, psf: Any, fwhm: Any) -> Iterator[str]:
    panels = [fullest_first(band, whole(coadd.shape)) for band in coadd.planes]
    fullest = tuple(band.cut(tiles[0].window) for band, tiles in zip(coadd.planes, panels, strict=True))
    fields = fields_of(replace(coadd, planes=fullest), psf, fwhm, assume=True)
    for band, tiles, field in zip(coadd.planes, panels, fields, strict=True):
        yield f"band {band.name or 'unnamed'}:"
        yield f"  coverage: {band.coverage:.1%}"
        if len(tiles) > 1:
            yield f"  the rest is measured on the fullest of {len(tiles)} panels"
        yield f"  noise: {noise_text(field.noise, field.noise_ratio)}"
        yield "  seeing: " + (
            f"unknown: {no_seeing(band)}"
            if field.psf.source == "assumed"
            else seeing_text(field.fwhm, field.psf)
        )
        yield from (f"  caution: {each}" for each in untrained_conditions(field, card, coadd.unit))


def _coadd_lines(coadd: Coadd, card: ModelCard, psf: Any, fwhm: Any) -> Iterator[str]:
    rows, columns = coadd.shape
    scale = card.scale
    centre = coadd.wcs.pixel_to_world((columns - 1) / 2, (rows - 1) / 2).icrs
    stored = "{1} x {0}".format(*coadd.input_shape)
    yield f'image: HDU {coadd.hdu}, {stored} pixels of {coadd.input_pixel:.4g}"'
    yield f"centre: RA {centre.ra.deg:.6f}, Dec {centre.dec.deg:+.6f}"
    yield from (f"{role} file: {name}" for role, (name, _) in coadd.files.items() if role != "image")
    yield f"weights: {KINDS[coadd.weight_kind][0] if coadd.weight_kind else 'none'}"
    unit = coadd.unit if coadd.unit == NANOMAGGY else f"{coadd.unit or 'unknown'}, with no zero point"
    yield f"units: {unit} (stored values times {coadd.factor:.4g})"
    yield f"bands: {', '.join(name or 'unnamed' for name in coadd.bands)}"
    yield from _band_lines(coadd, card, psf, fwhm)
    pixel = np.mean(pixel_arcsec(coadd.wcs)) / scale
    sizes = file_bytes(coadd, scale) / 1e6, disk_needed(coadd, scale, 1, writing=True) / 1e6
    yield f'output at x{scale}: {columns * scale} x {rows * scale} pixels of {pixel:.4g}"'
    yield "output size: {:.1f} MB, and up to {:.1f} MB of disk while it is made".format(*sizes)


def describe_file(path: Path, card: ModelCard, *, psf: Any, fwhm: Any, **reading: Any) -> Iterator[str]:
    """Yield lines on a file's HDUs, and then on how `superresolve` would read it."""
    with blaming(path), open_fits(path) as hdus:
        for index, hdu in enumerate(hdus):
            shape = " x ".join(map(str, hdu.shape[::-1])) if hdu.is_image else "table"
            kind = KINDS.get(kind_of(hdu.header), [""])[0] if hdu.is_image and shape else ""
            yield f"HDU {index}: " + ", ".join(filter(None, (hdu.name, shape or "no data", kind)))
        main = output_hdu(hdus)
        if main is not None:
            yield "an output of astro-fluxflow, which `photometry` reads:"
            keys = [*_OUTPUT_CARDS, *main.header["FWHM?"], *main.header["NOISE?"]]
            yield from (f"  {key}: {main.header[key]}" for key in keys if key in main.header)
            return
    coadd = read_coadd(path, **reading)
    with blaming(path):
        yield from _coadd_lines(coadd, card, psf, fwhm)
