"""Read an output file back as a `Result`."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from ...arrays.out_of_core import ImageLike, mapped, resized, stack_view, stored
from ...arrays.windows import strips
from ...errors import InputError
from ...optics.psf_field import PSFField
from ...runtime.band_threads import map_bands
from ...warning_filters import restoring_filters
from ..cards import card, number
from ..checksums import identify
from ..fits_files import blaming, hdu_planes, open_fits
from ..images.bunit import read_unit
from ..images.calibration import NANOMAGGY, calibrate
from ..images.coadd import Band, Coadd
from ..images.inputs import opened_from, output_hdu
from ..images.labels import choose_bands
from ..images.reader import name_of
from ..wcs import pixel_arcsec, wcs_from_header, zoomed
from .bands import BandResult, Flag
from .headers import FORMAT_VERSION, describes_data
from .result import Result

# A change of flux that would not show in a magnitude's second decimal.
_FLUX_TOLERANCE = 0.004
_PARTIAL = "it is a cropped or partial copy of an output; give the whole file that `superres` wrote."


def _times(image: Any, factor: float) -> Any:
    """Multiply an `ImageLike`, or `None`, as it is read."""
    if image is None or factor == 1:
        return image
    return mapped(image, np.float32, lambda values: values * factor)


def _scaled(result: Result, image: float, others: float) -> Result:
    """Multiply the fluxes of the image, and those of everything else."""
    planes = tuple(
        replace(band, data=_times(band.data, others), invvar=_times(band.invvar, others**-2))
        for band in result.coadd.planes
    )
    band_results = tuple(
        replace(
            band, invvar=_times(band.invvar, others**-2), noise=band.noise * others, sky=band.sky * others
        )
        for band in result.band_results
    )
    return replace(
        result,
        image=_times(result.image, image),
        errors=_times(result.errors, others),
        sample_stack=_times(result.sample_stack, others),
        coadd=replace(result.coadd, planes=planes),
        band_results=band_results,
    )


def calibrated(result: Result, header: fits.Header, zero_point: float | None) -> Result:
    """Put a result into the units that its ``header`` now gives, or that ``zero_point`` does."""
    pixel = math.sqrt(math.prod(pixel_arcsec(result.coadd.wcs))) / result.scale
    units = calibrate(header, pixel, zero_point, "pixel")
    result = _scaled(result, units.factor, units.factor)
    return replace(result, coadd=replace(result.coadd, unit=units.unit))


def _possible_factors(header: fits.Header, observed: fits.Header) -> list[float]:
    """List what the image alone may have been multiplied by, if its cards differ from its extensions'."""
    if card(observed, "BUNIT") != NANOMAGGY:
        return [1.0]
    pixel = math.sqrt(math.prod(pixel_arcsec(wcs_from_header(header))))
    try:
        conversion = 1 / calibrate(header, pixel, None, "pixel").factor
    except InputError:  # `calibrated` says why, unless a zero point is given.
        return [1.0]
    # Another unit of flux means a conversion, but another zero point alone may be a correction.
    return [conversion, 1.0] if read_unit(header).zero_point is None else [conversion]


def _sums(result: Result, index: int) -> tuple[float, float, float]:
    """Return a band's flux, the flux that its input and its stored ratio imply, and the input's noise."""
    band = result.band_results[index]
    sharp = result.band_image(index)
    image = sum(sharp[rows].sum(dtype=float) for rows in strips(sharp.shape))
    observed = sum(
        result.coadd.planes[index]
        .data[rows]
        .sum(dtype=float, where=band.flags[rows] & Flag.NO_DATA.value == 0)
        for rows in strips(band.flags.shape)
    )
    return image, band.flux_ratio * observed, band.noise * math.sqrt(math.prod(band.flags.shape))


def _in_one_unit(result: Result, factors: list[float]) -> Result:
    """Multiply the extensions by whichever of ``factors`` the image was, and refuse any other change."""
    with_ratio = [index for index, band in enumerate(result.band_results) if not math.isnan(band.flux_ratio)]
    image, expected, noise = np.reshape(map_bands(partial(_sums, result), with_ratio), (-1, 3)).T
    factor = min(factors, key=lambda each: abs(image / each - expected).sum())
    # Lossy compression moves the sums by far less than the noise does.
    if not (abs(image / factor - expected) <= _FLUX_TOLERANCE * abs(image / factor) + noise).all():
        raise InputError(
            "its image no longer has the flux of its OBSERVED extension, in the units of their cards; "
            "give the file as `superres` wrote it."
        )
    return _scaled(result, 1, factor)


def _band_result(
    hdus: fits.HDUList, header: fits.Header, index: int, maps: dict[str, ImageLike]
) -> BandResult:
    stamps, fractions = (hdus[f"{each}{index}"].data.astype(np.float32) for each in ("SEEING", "SHARES"))
    span = hdus[f"SHARES{index}"].header
    return BandResult(
        residual=maps["RESID"],
        flags=resized(maps["MASK"], maps["OBSERVED"].shape, np.uint8),
        invvar=maps["INVVAR"],
        psf=PSFField(stamps.astype(float), fractions, header[f"PSFSRC{index}"], header[f"NSTARS{index}"]),
        psf_window=(slice(span["YSTART"], span["YSTOP"]), slice(span["XSTART"], span["XSTOP"])),
        fwhm=(header[f"FWHMLO{index}"], header[f"FWHM{index}"], header[f"FWHMHI{index}"]),
        fwhm_in_range=header[f"FWHMOK{index}"],
        noise=header[f"NOISE{index}"],
        noise_ratio=number(header, f"NRATIO{index}"),
        sky=header[f"SKY{index}"],
        whiteness=header[f"GRAIN{index}"],
        flux_ratio=header.get(f"FLUXR{index}", math.nan),
        chi_square=header.get(f"CHISQ{index}", math.nan),
    )


def _input_band(name: str, observed: ImageLike, band_result: BandResult) -> Band:
    return Band(
        name=name,
        data=observed,
        known=mapped(band_result.invvar, bool, lambda invvar: invvar > 0),
        invvar=band_result.invvar,
        saturated=mapped(band_result.flags, bool, lambda flags: flags & Flag.SATURATED),
    )


def _as_stored(
    hdus: fits.HDUList, main: Any, band: str | None, files: dict[str, tuple[str, str]], *, lazy: bool
) -> Result:
    """Arrange the HDUs of an output, whose image is ``main``. See `hdu_planes` for ``lazy``."""
    header = main.header
    scale = header["SRSCALE"]
    shape = hdus["OBSERVED"].shape[-2:]
    if main.shape[-2:] != tuple(side * scale for side in shape):
        raise InputError(_PARTIAL)
    names = tuple(header[f"BAND{index}"] for index in range(header.get("NAXIS3", 1)))
    chosen = choose_bands(names, band)
    maps = {name: hdu_planes(hdus[name], lazy=lazy) for name in ("RESID", "MASK", "OBSERVED", "INVVAR")}
    band_results = []
    inputs = []
    for index in chosen:
        own = {name: planes[index] for name, planes in maps.items()}
        band_results.append(_band_result(hdus, header, index, own))
        inputs.append(_input_band(names[index], own["OBSERVED"], band_results[-1]))
    image, *samples = (
        hdu_planes(hdu, lazy=lazy)
        for hdu in (main, *(each for each in hdus if each.name.startswith("SAMPLE")))
    )
    sample_stack = [planes[index] for planes in samples for index in chosen]
    errors = hdu_planes(hdus["STD"], lazy=lazy) if "STD" in hdus else None
    provenance = fits.Header([each for each in header.cards if not describes_data(each.keyword)], copy=True)
    provenance["NSAMPLES"] = len(samples)
    target = hdus["PSF"].header
    return Result(
        image=stack_view([image[index] for index in chosen]),
        errors=stack_view([errors[index] for index in chosen]) if errors else None,
        sample_stack=stack_view(sample_stack) if sample_stack else None,
        coadd=Coadd(
            planes=tuple(inputs),
            is_cube=header["NAXIS"] == 3 and band is None,
            wcs=zoomed(wcs_from_header(header), (1 / scale, 1 / scale), shape),
            unit=card(header, "BUNIT"),
            header=provenance,
            hdu=header.get("INHDU"),
            weight_kind="invvar",
            input_pixel=header["INPIXEL"],
            input_shape=shape,
            factor=header["INFACTOR"],
            maskbits=hdu_planes(hdus["MASKBITS"], lazy=lazy)[0] if "MASKBITS" in hdus else None,
            files=files,
            warnings=tuple(str(text) for key, text in header.items() if re.fullmatch(r"WARN\d+", key)),
        ),
        band_results=tuple(band_results),
        target=tuple(zip(target["FRAC?"].values(), target["SIGMA?"].values(), strict=True)),
        provenance=provenance,
        files=files,
    )


@contextmanager
def opened_result(source: Any, band: str | None, zero_point: float | None) -> Iterator[Result | None]:
    """Yield the result in a file, whose pixels are read on demand, or `None` for any other source."""
    is_path = isinstance(source, str | os.PathLike)
    with ExitStack() as stack:
        hdus = stack.enter_context(open_fits(Path(source))) if is_path else source
        main = output_hdu(hdus) if isinstance(hdus, fits.HDUList) else None
        if main is None:
            yield None
            return
        header = main.header
        if header["AFFFMT"] not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"its format is {header['AFFFMT']}, not {FORMAT_VERSION}; upgrade astro-fluxflow."
            )
        files = (
            {"image": identify(Path(source))} if is_path else {"image": ("array", ""), **opened_from(source)}
        )
        if "IMGHASH" in header:
            files["original"] = header.get("IMGFILE", ""), header["IMGHASH"]
        try:
            result = _as_stored(hdus, main, band, files, lazy=is_path)
        except (KeyError, IndexError) as error:
            raise InputError(_PARTIAL) from error
        if is_path and isinstance(main, fits.CompImageHDU):
            # The image is gone through several times, and to decompress it is ten times the work of reading.
            result = replace(result, image=stored(result.image))
        result = _in_one_unit(result, _possible_factors(header, hdus["OBSERVED"].header))
        yield calibrated(result, header, zero_point)


def _stored_maps(band: Band[ImageLike]) -> dict[str, Any]:
    return {name: stored(image) for name, image in band.arrays().items()}


def _detached(result: Result) -> Result:
    """Copy every map out of its file."""
    maps = [_stored_maps(band) for band in result.coadd.planes]
    planes = tuple(replace(band, **own) for band, own in zip(result.coadd.planes, maps, strict=True))
    band_results = tuple(
        replace(
            band_result,
            residual=stored(band_result.residual),
            flags=stored(band_result.flags),
            invvar=own["invvar"],
        )
        for band_result, own in zip(result.band_results, maps, strict=True)
    )
    maskbits = result.coadd.maskbits
    return replace(
        result,
        image=stored(result.image),
        errors=None if result.errors is None else stored(result.errors),
        sample_stack=None if result.sample_stack is None else stored(result.sample_stack),
        coadd=replace(result.coadd, planes=planes, maskbits=None if maskbits is None else stored(maskbits)),
        band_results=band_results,
    )


@restoring_filters()
def read_result(source: Any, band: str | None) -> Result:
    """Do the work of `Result.read`."""
    with blaming(name_of(source)), opened_result(source, band, None) as result:
        if result is None:
            raise InputError("it is not an output of astro-fluxflow; for a coadd, use read_coadd.")
        return _detached(result)
