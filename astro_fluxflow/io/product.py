"""An image as photometry needs it: read back from an output file, or taken from a `Record`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS
from numpy.typing import NDArray

from ..errors import InputError
from ..optics.arrays import Array, Image, Shape
from ..optics.psf import GaussianMixture
from ..optics.psf_field import PSFField
from ..optics.pyramid import bin_pixels
from .coordinates import wcs_from_header
from .files import card, pixels
from .headers import FORMAT_VERSION
from .layout import choose_bands
from .planes import Window, strips
from .record import Record

#: Sharpened images are measured at this scale, so that results do not depend on their own.
ZOOM = 2


@dataclass(frozen=True, kw_only=True)
class ProductBand:
    """One band. ``image`` is what is measured; the other arrays are on the survey grid.

    ``psf`` is that of ``observed`` and spans ``psf_window``. ``residual`` is in sigma.
    """

    name: str
    image: Image
    observed: Image
    invvar: Image
    flags: NDArray[np.uint8]
    residual: Image | None
    psf: PSFField
    psf_window: Window


@dataclass(frozen=True, kw_only=True)
class Product:
    """Bands on the survey grid of ``wcs``. The file's own pixels, of ``shape``, cover the same sky.

    ``target`` is the PSF of a sharpened image, and `None` for an ordinary coadd. ``origin`` is the
    name and SHA-256 of the file.
    """

    bands: tuple[ProductBand, ...]
    is_cube: bool
    wcs: WCS
    shape: Shape
    unit: str | None
    target: GaussianMixture | None
    origin: tuple[str, str]

    @property
    def zoom(self) -> int:
        """Pixels of a band's ``image`` to one survey pixel."""
        return 1 if self.target is None else ZOOM


def _binned(read: Any, shape: Shape, scale: int) -> Image:
    """Gather an image at `ZOOM` from ``read(rows)``, a strip at a time."""
    image = np.empty((shape[0] * ZOOM, shape[1] * ZOOM), np.float32)
    for rows in strips(shape):
        values = read(slice(rows.start * scale, rows.stop * scale))
        image[rows.start * ZOOM : rows.stop * ZOOM] = bin_pixels(values, scale // ZOOM)
    return image


def product_from_record(record: Record, band: str | None) -> Product:
    """Take one band, or all, of a result in memory."""
    coadd, columns = record.coadd, slice(0, record.shape[-1])

    def take(index: int) -> ProductBand:
        plane, found, first = coadd.planes[index], record.band_records[index], index * record.shape[-2]

        def read(rows: slice) -> Image:
            return record.image.read((slice(first + rows.start, first + rows.stop), columns))

        return ProductBand(
            name=plane.name,
            image=_binned(read, plane.data.shape, record.scale),
            observed=plane.data,
            invvar=found.invvar,
            flags=found.flags,
            residual=found.residual,
            psf=found.psf,
            psf_window=found.psf_window,
        )

    return Product(
        bands=tuple(map(take, choose_bands(coadd.bands, band))),
        is_cube=coadd.is_cube and band is None,
        wcs=coadd.wcs,
        shape=record.shape[-2:],
        unit=coadd.unit,
        target=record.card.target_psf,
        origin=record.files["image"],
    )


def is_output(hdus: fits.HDUList) -> bool:
    """Say whether a file was written by `superres`."""
    return "AFFFMT" in hdus[0].header


def _stored_band(hdus: fits.HDUList, index: int, name: str, *, lazy: bool) -> ProductBand:
    header = hdus[0].header
    scale, plane = header["SRSCALE"], (index,) if header["NAXIS"] == 3 else ()

    def layer(extension: str | int, rows: slice = slice(None)) -> Array:
        hdu = hdus[extension]
        return (hdu.section if lazy else hdu.data)[*plane, rows]

    observed, invvar, residual = (layer(each).astype(np.float32) for each in ("OBSERVED", "INVVAR", "RESID"))
    if hdus[0].shape[-2:] != tuple(side * scale for side in observed.shape):
        raise KeyError("the image was cropped")
    stamps, shares = (pixels(hdus[f"{each}{index}"]).astype(float) for each in ("SEEING", "SHARES"))
    span = hdus[f"SHARES{index}"].header
    return ProductBand(
        name=name,
        image=_binned(lambda rows: layer(0, rows), observed.shape, scale),
        observed=observed,
        invvar=invvar,
        flags=layer("MASK")[::scale, ::scale].copy(),
        residual=residual,
        psf=PSFField(stamps, shares, header[f"PSFSRC{index}"], header[f"NSTARS{index}"]),
        psf_window=(slice(span["YSTART"], span["YSTOP"]), slice(span["XSTART"], span["XSTOP"])),
    )


def product_from_file(
    hdus: fits.HDUList, band: str | None, origin: tuple[str, str], *, lazy: bool
) -> Product:
    """Read one band, or all, of an output; if ``lazy``, in strips from its open file."""
    header = hdus[0].header
    if header["AFFFMT"] != FORMAT_VERSION:
        raise InputError(f"its format is {header['AFFFMT']}, not {FORMAT_VERSION}; upgrade astro-fluxflow.")
    try:
        names = tuple(header[f"BAND{index}"] for index in range(header.get("NAXIS3", 1)))
        target = hdus["PSF"].header
        return Product(
            bands=tuple(
                _stored_band(hdus, index, names[index], lazy=lazy) for index in choose_bands(names, band)
            ),
            is_cube=header["NAXIS"] == 3 and band is None,
            wcs=wcs_from_header(hdus["OBSERVED"].header),
            shape=hdus[0].shape[-2:],
            unit=card(header, "BUNIT"),
            target=tuple(zip(target["FRAC?"].values(), target["SIGMA?"].values(), strict=True)),
            origin=origin,
        )
    except KeyError as error:
        raise InputError(
            "it is a cropped or partial copy of an output; give the whole file that `superres` wrote."
        ) from error
