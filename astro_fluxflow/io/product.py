"""An image as photometry needs it: read back from an output file, or taken from a `Record`."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from ..errors import InputError
from ..optics.arrays import Shape
from ..optics.psf import GaussianMixture
from ..optics.psf_field import PSFField
from ..optics.pyramid import bin_pixels
from .calibration import NANOMAGGY, calibrate
from .cards import card, number
from .coordinates import moved, pixel_arcsec, wcs_from_header, zoomed
from .files import hdu_planes
from .headers import FORMAT_VERSION
from .labels import choose_bands
from .planes import Plane, View, loaded, part_of, resized
from .record import Flag, Record
from .windows import Window, corner, scaled, shape_of, shifted, strips

#: Sharpened images are measured at this scale, so that results do not depend on their own.
ZOOM = 2
# A change of flux that would not show in a magnitude's second decimal.
_FLUX_TOLERANCE = 0.004


@dataclass(frozen=True, kw_only=True)
class ProductBand:
    """One band. ``image`` is what is measured; the other maps are on the survey grid.

    ``psf`` is that of ``observed`` and spans ``psf_window``. ``residual`` is in sigma. ``samples``
    are like ``image``, and are never all in memory.
    """

    name: str
    image: Plane
    observed: Plane
    invvar: Plane
    flags: Plane
    residual: Plane | None
    psf: PSFField
    psf_window: Window
    samples: tuple[Plane, ...] = ()

    def part(self, window: Window, zoom: int) -> "ProductBand":
        """Load a window of the survey grid, on which ``image`` has ``zoom`` pixels to one."""
        image = loaded(self.image, scaled(window, zoom))
        used = self.psf.used_in(shifted(window, -corner(self.psf_window)), shape_of(self.psf_window))
        return replace(
            self,
            image=image,
            observed=image if self.observed is self.image else loaded(self.observed, window),
            invvar=loaded(self.invvar, window),
            flags=loaded(self.flags, window),
            residual=None if self.residual is None else loaded(self.residual, window),
            psf=replace(self.psf, stamps=self.psf.stamps[used], shares=self.psf.shares[used]),
            psf_window=shifted(self.psf_window, -corner(window)),
            samples=tuple(part_of(each, scaled(window, zoom)) for each in self.samples),
        )


@dataclass(frozen=True, kw_only=True)
class Product:
    """Bands on the survey grid of ``wcs``. The file's own pixels, of ``shape``, cover the same sky.

    ``target`` is the PSF of a sharpened image, and `None` for an ordinary coadd. ``files`` has the
    name and SHA-256 of each file read, by role.
    """

    bands: tuple[ProductBand, ...]
    is_cube: bool
    wcs: WCS
    shape: Shape
    unit: str | None
    target: GaussianMixture | None
    files: dict[str, tuple[str, str]]

    @property
    def zoom(self) -> int:
        """Pixels of a band's ``image`` to one survey pixel."""
        return 1 if self.target is None else ZOOM

    @property
    def survey_shape(self) -> Shape:
        """The shape of the survey grid."""
        return self.bands[0].flags.shape

    def part(self, window: Window) -> "Product":
        """Load a window of the survey grid as arrays. ``shape`` stays that of the whole file."""
        bands = tuple(band.part(window, self.zoom) for band in self.bands)
        return replace(self, bands=bands, wcs=moved(self.wcs, corner(window)))


def _binned(image: Plane, factor: int) -> Plane:
    shape = tuple(length // factor for length in image.shape)
    return View(shape, np.float32, lambda window: bin_pixels(image[scaled(window, factor)], factor))


def _times(plane: Plane, factor: float) -> Plane:
    return View(plane.shape, np.float32, lambda window: plane[window] * factor)


def _scaled(product: Product, image: float, others: float) -> Product:
    """Multiply the fluxes of the image, and those of the other maps."""
    if image == others == 1:
        return product
    bands = tuple(
        replace(
            band,
            image=_times(band.image, image),
            observed=_times(band.observed, others),
            invvar=_times(band.invvar, others**-2),
            samples=tuple(_times(each, others) for each in band.samples),
        )
        for band in product.bands
    )
    return replace(product, bands=bands)


def calibrated(product: Product, header: fits.Header, zero_point: float | None) -> Product:
    """Put a sharpened image into the units that its ``header`` now gives, or that ``zero_point`` does."""
    pixel = math.sqrt(math.prod(pixel_arcsec(product.wcs)) * math.prod(product.survey_shape))
    units = calibrate(header, pixel / math.sqrt(math.prod(product.shape)), zero_point, "pixel")
    return replace(_scaled(product, units.factor, units.factor), unit=units.unit)


def _conversion(header: fits.Header, observed: fits.Header) -> float:
    """Return the factor by which the cards say that the image alone was converted to another unit."""
    if card(observed, "BUNIT") != NANOMAGGY:
        return 1.0
    pixel = math.sqrt(math.prod(pixel_arcsec(wcs_from_header(header))))
    try:
        return 1 / calibrate(header, pixel, None, "pixel").factor
    except InputError:  # `calibrated` says why, unless a zero point is given.
        return 1.0


def _check_flux(band: ProductBand, header: fits.Header, index: int, conversion: float) -> None:
    """Refuse an image whose sum is no longer the recorded multiple of its input's."""
    ratio = number(header, f"FLUXR{index}")
    if ratio is None:
        return
    image = sum(band.image[rows].sum(dtype=float) for rows in strips(band.image.shape)) / conversion
    observed = sum(
        band.observed[rows].sum(dtype=float, where=band.flags[rows] & Flag.NO_DATA == 0)
        for rows in strips(band.flags.shape)
    )
    # Lossy compression moves the sums by far less than the noise does.
    noise = header[f"NOISE{index}"] * math.sqrt(math.prod(band.flags.shape))
    if not abs(image - ratio * observed) <= _FLUX_TOLERANCE * abs(image) + noise:
        raise InputError(
            "its image no longer has the flux of its OBSERVED extension, in the units of their cards; "
            "give the file as `superres` wrote it."
        )


def product_from_record(record: Record, band: str | None) -> Product:
    """Take one band, or all, of a result in memory."""
    coadd = record.coadd

    def take(index: int) -> ProductBand:
        plane, found = coadd.planes[index], record.band_records[index]
        return ProductBand(
            name=plane.name,
            image=_binned(record.plane(index), record.scale // ZOOM),
            observed=plane.data,
            invvar=found.invvar,
            flags=found.flags,
            residual=found.residual,
            psf=found.psf,
            psf_window=found.psf_window,
            samples=tuple(
                _binned(record.plane(index, each), record.scale // ZOOM)
                for each in range(record.sample_count)
            ),
        )

    return Product(
        bands=tuple(map(take, choose_bands(coadd.bands, band))),
        is_cube=coadd.is_cube and band is None,
        wcs=coadd.wcs,
        shape=record.shape[-2:],
        unit=coadd.unit,
        target=record.target,
        files=record.files,
    )


def _stored_band(hdus: fits.HDUList, main: Any, index: int, *, lazy: bool) -> ProductBand:
    header, scale = main.header, main.header["SRSCALE"]
    drawn = (hdu for hdu in hdus if hdu.name.startswith("SAMPLE"))
    image, mask, observed, invvar, residual, *samples = (
        hdu_planes(hdu, lazy=lazy)[index]
        for hdu in (main, *(hdus[name] for name in ("MASK", "OBSERVED", "INVVAR", "RESID")), *drawn)
    )
    if image.shape != tuple(side * scale for side in observed.shape):
        raise KeyError("the image was cropped")
    stamps, shares = (hdus[f"{each}{index}"].data.astype(np.float32) for each in ("SEEING", "SHARES"))
    span = hdus[f"SHARES{index}"].header
    return ProductBand(
        name=header[f"BAND{index}"],
        image=_binned(image, scale // ZOOM),
        observed=observed,
        invvar=invvar,
        flags=resized(mask, observed.shape, np.uint8),
        residual=residual,
        psf=PSFField(stamps.astype(float), shares, header[f"PSFSRC{index}"], header[f"NSTARS{index}"]),
        psf_window=(slice(span["YSTART"], span["YSTOP"]), slice(span["XSTART"], span["XSTOP"])),
        samples=tuple(_binned(each, scale // ZOOM) for each in samples),
    )


def product_from_file(
    hdus: fits.HDUList, main: Any, band: str | None, files: dict[str, tuple[str, str]], *, lazy: bool
) -> Product:
    """Open one band, or all, of an output whose image is ``main``. See `hdu_planes` for ``lazy``."""
    header = main.header
    if header["AFFFMT"] != FORMAT_VERSION:
        raise InputError(f"its format is {header['AFFFMT']}, not {FORMAT_VERSION}; upgrade astro-fluxflow.")
    try:
        names = tuple(header[f"BAND{index}"] for index in range(header.get("NAXIS3", 1)))
        target = hdus["PSF"].header
        bands = {index: _stored_band(hdus, main, index, lazy=lazy) for index in choose_bands(names, band)}
        conversion = _conversion(header, hdus["OBSERVED"].header)
        for index, each in bands.items():
            _check_flux(each, header, index, conversion)
        product = Product(
            bands=tuple(bands.values()),
            is_cube=header["NAXIS"] == 3 and band is None,
            wcs=zoomed(wcs_from_header(header), (1 / header["SRSCALE"],) * 2, hdus["OBSERVED"].shape),
            shape=main.shape[-2:],
            unit=card(header, "BUNIT"),
            target=tuple(zip(target["FRAC?"].values(), target["SIGMA?"].values(), strict=True)),
            files=files,
        )
    except (KeyError, IndexError) as error:
        raise InputError(
            "it is a cropped or partial copy of an output; give the whole file that `superres` wrote."
        ) from error
    return _scaled(product, 1, conversion)
