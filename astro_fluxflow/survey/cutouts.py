"""Make one FITS file of the viewer's pixels, weights, mask and PSFs around a position."""

from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS

from ..arrays.types import Array, Image
from ..arrays.windows import corner, cut, holds, square, whole
from ..errors import NoDataError
from ..io.cards import word
from ..io.cutouts import size_arcsec
from ..io.fits_files import image_hdus
from ..io.images.calibration import NANOMAGGY
from ..io.images.hdus import find_image
from ..io.images.labels import kind_of
from ..io.images.reader import FEWEST_PIXELS
from ..io.legacy_surveys.headers import BASS_PIXEL
from ..io.output.headers import ascii_text, unit_cards
from ..io.wcs import moved, wcs_cards, wcs_from_header
from ..optics.psf import SURVEY_PIXEL
from ..warning_filters import ignoring
from .bricks import brick_name
from .client import Client, ServerError
from .releases import Region

# In arcsec. The viewer silently clips a request to 786, and the mask's must be larger than the cutout.
_SIZES = (5, 600)
# The server rounds a position to a pixel in its own way, so it is asked for this many more on each side.
_MARGIN = 2
# Saturation and bad columns seldom leave less of a band than this.
_WELL_COVERED = 0.9
# The viewer does not state a PSF's pixel. It is the camera's, whose stamps have one size.
_BASS_STAMP = (31, 31)
_UNCOVERED = "the survey has no data here in {}; check the position, or try another layer."


def cutout_side(size: Any) -> int:
    """Count the pixels along ``size``, which is in arcsec unless it has a unit."""
    return round(size_arcsec(size, _SIZES) / SURVEY_PIXEL)


@dataclass(frozen=True)
class Request:
    """A square of ``side`` pixels around the ``position`` of a target, which may have a ``name``."""

    position: SkyCoord
    side: int
    region: Region
    bands: str
    name: str = ""

    def query(self, **changes: Any) -> dict[str, Any]:
        """Return the viewer's parameters."""
        return {**_coordinates(self.position), "layer": self.region.layer, "bands": self.bands, **changes}

    @property
    def text(self) -> str:
        """All that decides the file's pixels, by which a later run knows it."""
        return " ".join(map(str, self.query(size=self.side).values()))


def _coordinates(position: SkyCoord) -> dict[str, str]:
    return {"ra": f"{position.ra.deg:.7f}", "dec": f"{position.dec.deg:.7f}"}


@dataclass(frozen=True)
class _Pixels:
    """The image and the inverse variance of each band that has data, and the server's cards."""

    images: dict[str, Image]
    invvars: dict[str, Image]
    wcs: WCS
    header: fits.Header


def _native_pixels(client: Client, request: Request) -> _Pixels:
    """Fetch the bricks' own pixels. An ordinary cutout is resampled, which gives bad pixels weight."""
    query = request.query(size=request.side + 2 * _MARGIN, subimage="")
    _, hdus = client.fetch("fits-cutout", "image", query)
    if not image_hdus(hdus):
        raise NoDataError(_UNCOVERED.format(request.bands))
    raw = find_image(hdus, lazy=False)
    if "BRICK" not in raw.header or any(band.weights is None for band in raw.bands):
        raise ServerError("the server did not send the bricks' pixels with their weights; check the server.")
    grid = raw.wcs or wcs_from_header(raw.header)
    centre = np.array(grid.world_to_pixel(request.position))[::-1]
    if not abs(centre - np.divide(raw.shape, 2)).max() < request.side + max(raw.shape):
        raise ServerError("the server sent another part of the sky; check the server.")
    window = square(centre, request.side)
    pixels = _Pixels({}, {}, moved(grid, corner(window)), raw.header)
    for band in raw.bands:
        invvar = cut(band.weights, window)
        if band.name in set(request.bands) and np.count_nonzero(invvar > 0) >= FEWEST_PIXELS:
            pixels.images[band.name] = np.nan_to_num(cut(band.data, window))
            pixels.invvars[band.name] = invvar
    if not pixels.images:
        raise NoDataError(_UNCOVERED.format(request.bands))
    return pixels


def _maskbits(client: Client, request: Request, grid: WCS, band: str) -> Array:
    """Fetch the mask, which comes only with a resampled cutout, and carry it back to the bricks' pixels."""
    shape = (request.side, request.side)
    # Centred on one of the grid's pixels, with an odd side, the cutout differs from it only by a small turn.
    middle = grid.pixel_to_world(request.side // 2, request.side // 2)
    turn = middle.position_angle(grid.pixel_to_world(request.side // 2, request.side)).rad
    side = 2 * int(request.side / 2 * (abs(np.cos(turn)) + abs(np.sin(turn))) + _MARGIN) + 1
    query = request.query(**_coordinates(middle), bands=band, size=side, pixscale=SURVEY_PIXEL, maskbits="")
    _, hdus = client.fetch("fits-cutout", "mask", query)
    masks = [hdu for hdu in image_hdus(hdus) if kind_of(hdu.header) == "maskbits"]
    if not masks:
        raise ServerError("the server sent no mask; check the server and the layer.")
    if masks[0].shape != (side, side):
        largest = min(masks[0].shape) * SURVEY_PIXEL
        raise ServerError(
            f"the server clips cutouts to {largest:.0f} arcsec; give a smaller size, or a brick."
        )
    rows, columns = np.indices(shape)
    x, y = wcs_from_header(hdus[0].header).wcs_world2pix(*grid.wcs_pix2world(columns, rows, 0), 0)
    if not holds(whole((side, side)), np.stack([y, x], axis=-1)).all():
        raise ServerError("the server sent the mask of another part of the sky; check the server.")
    return masks[0].data[np.rint(y).astype(int), np.rint(x).astype(int)].astype(np.int32)


def _psf_extensions(client: Client, request: Request, bands: str) -> dict[str, fits.ImageHDU]:
    """Fetch the PSF of each band that has exposures at the position."""
    _, hdus = client.fetch("coadd-psf/", "PSF", request.query(bands=bands))
    stamps = {word(hdu.header, "BAND"): hdu.data for hdu in image_hdus(hdus)}
    extensions = {}
    for band in bands:
        stamp = stamps.get(band)
        if stamp is None or not np.isfinite(stamp).all() or stamp.sum() <= 0:
            continue
        is_bass = request.region.is_north and band in "gr"
        if is_bass != (stamp.shape == _BASS_STAMP):
            raise ServerError(f"the PSF of band {band} is not its camera's, by its size; check the server.")
        header = fits.Header()
        header["BAND"] = band
        header["PIXSCALE"] = BASS_PIXEL if is_bass else SURVEY_PIXEL, "[arcsec] the camera's pixel"
        extensions[band] = fits.ImageHDU(stamp.astype(np.float32), header, name=f"PSF_{band.upper()}")
    if not extensions:
        raise NoDataError(f"the survey has no PSF here in {bands}; check the position, or try another layer.")
    return extensions


def _primary_cards(request: Request, pixels: _Pixels, bands: str, server: str) -> fits.Header:
    ra = request.position.ra.deg
    dec = request.position.dec.deg
    header = fits.Header()
    header["LONGSTRN"] = "OGIP 1.0", "long strings may continue on the next card"
    if request.name:
        header["OBJECT"] = ascii_text(request.name)
    header["RA_TARG"] = round(ra, 7), "[deg] the target's right ascension"
    header["DEC_TARG"] = round(dec, 7), "[deg] the target's declination"
    header["SURVEY"] = pixels.header.get("SURVEY", "LegacySurvey")
    header["VERSION"] = request.region.folder.replace("dr", "DR").replace("/", "-"), "release and region"
    if not request.region.is_north:
        header["INSTRUME"] = "DECam"
    header["BRICKNAM"] = brick_name(ra, dec), "the brick that holds the target"
    header["BANDS"] = bands
    for index, band in enumerate(bands):
        header[f"BAND{index}"] = band
    header["REQUEST"] = request.text
    header["SERVER"] = ascii_text(server)
    header["CREATOR"] = f"astro-fluxflow {version('astro-fluxflow')}"
    header["DATE"] = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S"), "[UTC] when it was downloaded"
    return header + unit_cards(NANOMAGGY)


def _stacked(planes: dict[str, Image], bands: str) -> Image:
    cube = np.array([planes[band] for band in bands], np.float32)
    return cube[0] if len(bands) == 1 else cube


def fetch_cutout(client: Client, request: Request) -> fits.HDUList:
    """Return the image with its INVVAR, MASKBITS and PSFs. A band without data or a PSF is left out."""
    pixels = _native_pixels(client, request)
    psfs = _psf_extensions(client, request, "".join(band for band in request.bands if band in pixels.images))
    bands = "".join(psfs)
    maskbits = _maskbits(client, request, pixels.wcs, bands[0])
    grid = wcs_cards(pixels.wcs)
    # Without a step along the bands, wcslib warns of a singular matrix.
    cube = grid + fits.Header({"CD3_3": 1.0} if len(bands) > 1 else {})
    weight_unit = fits.Header({"BUNIT": f"{NANOMAGGY}-2"})
    cards = _primary_cards(request, pixels, bands, client.name)
    hdus = fits.HDUList(
        [
            fits.PrimaryHDU(_stacked(pixels.images, bands), cards + cube),
            fits.ImageHDU(_stacked(pixels.invvars, bands), weight_unit + cube, name="INVVAR"),
            fits.ImageHDU(maskbits, grid, name="MASKBITS"),
            *psfs.values(),
        ]
    )
    hdus[0].header["NEXTEND"] = len(hdus) - 1
    return hdus


def describe(hdus: fits.HDUList, wanted: str, region: Region) -> str:
    """Say what a cutout holds, and what it lacks of the ``wanted`` bands."""
    bands = hdus[0].header["BANDS"]
    side = hdus[0].shape[-1]
    parts = [f"{side} x {side} pixels in {bands} from {region.layer}"]
    missing = "".join(band for band in wanted if band not in bands)
    if missing:
        parts.append(f"no data or PSF in {missing}")
    measured = np.mean(hdus["INVVAR"].data.reshape(len(bands), -1) > 0, axis=1)
    parts += [
        f"{fraction:.0%} of {band} has data"
        for band, fraction in zip(bands, measured, strict=True)
        if fraction < _WELL_COVERED
    ]
    return "; ".join(parts)


def answers(path: Path, request: Request) -> bool:
    """Say whether a file, which may have lost its end, was downloaded for this request."""
    try:
        with ignoring(), path.open("rb") as file:
            return fits.Header.fromfile(file).get("REQUEST") == request.text
    except (OSError, EOFError, ValueError, fits.VerifyError):
        return False
