"""The primary header of an output: units, coordinates and provenance."""

from datetime import UTC, datetime
from importlib.metadata import version

import astropy
import numpy as np
import onnxruntime
import scipy
from astropy.io import fits

from .calibration import NANOMAGGY, ZERO_POINT
from .cards import card
from .coordinates import wcs_cards
from .record import Record

FORMAT_VERSION = 1

# Only cards that stay true on another grid and in other units are carried over.
_INHERITED = ("OBJECT", "TELESCOP", "INSTRUME", "SURVEY", "BRICK", "BRICKNAM", "MJD_MEAN")
_FILE_KEYS = {
    "image": "IMG",
    "invvar": "IVAR",
    "maskbits": "MASK",
    "psfsize": "SIZE",
    "wcs": "WCS",
    "psf": "PSF",
    "model": "MOD",
    "opened": "OPEN",
    "positions": "POS",
    "original": "ORIG",
}
_RECIPE_KEYS = {
    "correction": ("CORRECT", "MC-FS back-projection"),
    "psf_sigma": ("MCFSSIG", "[output pixels] sigma of its Gaussian"),
    "snr": ("MCFSSNR", "its Wiener regularisation"),
    "eta": ("MCFSETA", "its first step size"),
    "bridge": ("BRIDGE", "the flow starts from the input"),
    "passes": ("FIRMK", "passes of the inner loop"),
    "beta": ("FIRMBETA", "its damping"),
    "rho": ("FIRMRHO", "its coupling"),
}


def ascii_text(value: str) -> str:
    """Spell any text in the printable ASCII that a card can hold."""
    return value.encode("unicode_escape").decode("ascii")


def file_keys(files: dict[str, tuple[str, str]]) -> dict[str, str]:
    """Return the name and the SHA-256 of each file, under the keys of its role."""
    return {
        f"{_FILE_KEYS[role]}{ending}": text
        for role, identity in files.items()
        for ending, text in zip(("FILE", "HASH"), identity, strict=True)
    }


def unit_cards(unit: str | None) -> fits.Header:
    """Return the cards that give the unit of flux."""
    header = fits.Header()
    if unit is not None:
        header["BUNIT"] = ascii_text(unit)
    if unit == NANOMAGGY:
        header["MAGZERO"] = ZERO_POINT, "AB magnitude of a flux of 1"
    return header


def _band_cards(record: Record) -> fits.Header:
    header, names = fits.Header(), [ascii_text(name) for name in record.coadd.bands]
    if all(names):
        header["BANDS" if record.coadd.is_cube else "FILTER"] = ",".join(names)
    for index, (name, band) in enumerate(zip(names, record.band_records, strict=True)):
        least, median, greatest = band.fwhm
        valid = record.card.fwhm_range
        for key, value, comment in (
            ("BAND", name, "band of this plane"),
            ("PSFSRC", band.psf.source, "origin of the input's PSF"),
            ("NSTARS", band.psf.star_count, "stars that the PSF was fitted to"),
            ("FWHM", round(median, 4), "[arcsec] median seeing"),
            ("FWHMLO", round(least, 4), "[arcsec] best seeing"),
            ("FWHMHI", round(greatest, 4), "[arcsec] worst seeing"),
            ("FWHMOK", valid[0] <= least and greatest <= valid[1], "seeing is in the model's range"),
            ("NOISE", float(f"{band.noise:.4g}"), "input noise a survey pixel, at seeing scale"),
            ("SKY", float(f"{band.sky:.4g}"), "sky a survey pixel, left in the image"),
            ("GRAIN", round(band.grain, 3), "pixel-scale over seeing-scale noise"),
            ("FLUXR", round(band.flux_ratio, 5), "output's sum over the input's"),
            ("CHISQ", round(band.chi_square, 4), "chi-square a pixel, with the PSF's error"),
        ):
            if not (isinstance(value, float) and np.isnan(value)) and len(f"{key}{index}") <= 8:
                header[f"{key}{index}"] = value, comment
    return header


def primary_cards(record: Record) -> fits.Header:
    """Return every card of the primary header but those that describe the array."""
    header = unit_cards(record.coadd.unit)
    header.extend(wcs_cards(record.coadd.wcs, (record.scale, record.scale)))
    header["LONGSTRN"] = "OGIP 1.0", "long strings may continue on the next card"
    for key in _INHERITED:
        if isinstance(value := card(record.coadd.header, key), str | int | float):
            printable = not isinstance(value, str) or (value.isascii() and value.isprintable())
            header[key] = value if printable else ascii_text(str(value))
    header.extend(
        [
            ("AFFFMT", FORMAT_VERSION, "astro-fluxflow output format version"),
            ("MODELGEN", True, "model-generated image, not an observation"),
            ("CREATOR", f"astro-fluxflow {version('astro-fluxflow')}"),
            ("DATE", datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S"), "[UTC] when the header was made"),
            ("V_ORT", onnxruntime.__version__, "ONNX Runtime version"),
            ("V_ASTROP", astropy.__version__, "Astropy version"),
            ("V_NUMPY", np.__version__, "NumPy version"),
            ("V_SCIPY", scipy.__version__, "SciPy version"),
            ("RECIPE", record.card.recipe, "recipe of the model"),
            ("FLUXCONS", not record.recipe.caveat, "flux is conserved locally"),
            ("TRAINED", ascii_text(record.card.training_data)),
            ("SRSCALE", record.scale, "output pixels to a survey pixel"),
            ("STEPS", record.steps, "Euler steps"),
            ("NSAMPLES", record.sample_count, "posterior samples"),
            ("SEED", record.seed, "seed of the sampling noise"),
            ("TILESIZE", record.tile_size, "[survey pixels]"),
            ("DEVICE", record.device, "where the network ran"),
            ("PRECISN", record.precision, "arithmetic of the network"),
            ("INPIXEL", round(record.coadd.input_pixel, 6), "[arcsec] pixel of the input"),
            ("INFACTOR", record.coadd.factor, "input values were multiplied by this"),
        ]
    )
    for name, (key, comment) in _RECIPE_KEYS.items():
        if hasattr(record.recipe, name):
            header[key] = getattr(record.recipe, name), comment
    for key, value, comment in (
        ("INHDU", record.coadd.hdu, "HDU of the input image"),
        ("INWEIGHT", record.coadd.weight_kind, "kind of the input's uncertainty map"),
    ):
        if value is not None:
            header[key] = value, comment
    header.update({key: ascii_text(text) for key, text in file_keys(record.files).items()})
    header.extend(_band_cards(record))
    header.update(record.cards)
    header["COMMENT"] = "Model-generated: detail finer than the seeing is inferred, not measured."
    header["COMMENT"] = "Flux is per output pixel. Take errors from INVVAR, not from the scatter."
    if record.recipe.caveat:
        header["COMMENT"] = f"{record.recipe.caveat}."
    return header
