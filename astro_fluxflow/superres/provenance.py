"""The header cards that say how an output was made, and the user's own."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any

import astropy
import numpy as np
import onnxruntime
import scipy
from astropy.io import fits
from astropy.io.fits.verify import VerifyWarning

from ..errors import InputError
from ..io.cards import card
from ..io.images.coadd import Coadd
from ..io.output.headers import FORMAT_VERSION, ascii_text, describes_data, file_keys
from ..warning_filters import ignoring
from .plan import Plan
from .selection import Selection

# Only cards that stay true on another grid and in other units are carried over.
_INHERITED = ("OBJECT", "TELESCOP", "INSTRUME", "SURVEY", "BRICK", "BRICKNAM", "MJD_MEAN")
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


@cache
def _creator() -> str:
    return f"astro-fluxflow {version('astro-fluxflow')}"


def _printable(value: Any) -> Any:
    if isinstance(value, str) and not (value.isascii() and value.isprintable()):
        return ascii_text(value)
    return value


def _run_cards(coadd: Coadd, plan: Plan, files: dict[str, tuple[str, str]]) -> fits.Header:
    model = plan.model
    header = fits.Header()
    header["LONGSTRN"] = "OGIP 1.0", "long strings may continue on the next card"
    for key in _INHERITED:
        value = card(coadd.header, key)
        if isinstance(value, str | int | float):
            header[key] = _printable(value)
    header.extend(
        [
            ("AFFFMT", FORMAT_VERSION, "astro-fluxflow output format version"),
            ("MODELGEN", True, "model-generated image, not an observation"),
            ("CREATOR", _creator()),
            ("DATE", datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S"), "[UTC] when the header was made"),
            ("V_ORT", onnxruntime.__version__, "ONNX Runtime version"),
            ("V_ASTROP", astropy.__version__, "Astropy version"),
            ("V_NUMPY", np.__version__, "NumPy version"),
            ("V_SCIPY", scipy.__version__, "SciPy version"),
            ("RECIPE", model.card.recipe, "recipe of the model"),
            ("FLUXCONS", plan.recipe.conserves_flux, "flux is conserved locally"),
            ("TRAINED", ascii_text(model.card.training_data)),
            ("SRSCALE", model.card.scale, "output pixels to a survey pixel"),
            ("STEPS", plan.steps, "Euler steps"),
            ("JOINT", plan.together, "the bands were sharpened together"),
            ("NSAMPLES", plan.samples, "posterior samples"),
            ("SEED", plan.seed, "seed of the sampling noise"),
            ("TILESIZE", plan.tile_size, "[survey pixels]"),
            ("DEVICE", model.device, "where the network ran"),
            ("PRECISN", model.precision, "arithmetic of the network"),
            ("INPIXEL", round(coadd.input_pixel, 6), "[arcsec] pixel of the input"),
            ("INFACTOR", coadd.factor, "input values were multiplied by this"),
        ]
    )
    for name, (key, comment) in _RECIPE_KEYS.items():
        if hasattr(plan.recipe, name):
            header[key] = getattr(plan.recipe, name), comment
    for key, value, comment in (
        ("INHDU", coadd.hdu, "HDU of the input image"),
        ("INWEIGHT", coadd.weight_kind, "kind of the input's uncertainty map"),
    ):
        if value is not None:
            header[key] = value, comment
    header.update({key: ascii_text(text) for key, text in file_keys(files).items()})
    return header


def _user_card(key: str, entry: Any) -> fits.Card:
    """Make a card of a value, or of a value and its comment."""
    parts = entry if isinstance(entry, tuple) else (entry,)
    try:
        with ignoring(VerifyWarning):  # A long key becomes a HIERARCH card.
            made = fits.Card(key, *map(_printable, parts))
            fits.Header([made]).tostring()
    except (TypeError, ValueError, fits.VerifyError) as error:
        raise InputError(
            f"cards: a FITS card cannot hold {key!r} = {entry!r}; change or leave it out."
        ) from error
    return made


def provenance_cards(
    selection: Selection, plan: Plan, files: dict[str, tuple[str, str]], user_cards: Mapping[str, Any]
) -> fits.Header:
    """Describe a run, with the user's cards, which may replace only those inherited from the input."""
    header = _run_cards(selection.coadd, plan, files)
    if selection.others and plan.together:
        header["JOINTOF"] = ascii_text(",".join(selection.others)), "other bands that informed this one"
    ours = set(header) - set(_INHERITED)
    # A header's own cards keep their comments.
    entries = (
        [(each.keyword, (each.value, each.comment)) for each in user_cards.cards]
        if isinstance(user_cards, fits.Header)
        else user_cards.items()
    )
    for key, entry in entries:
        added = _user_card(key, entry)
        if added.keyword.upper() in ours or describes_data(added.keyword.upper()):
            raise InputError(f"cards: {key} describes the output and is set for you; leave it out.")
        header.extend([added], update=True)
    header["COMMENT"] = "Model-generated: detail finer than the seeing is inferred, not measured."
    header["COMMENT"] = "Flux is per output pixel. Take errors from INVVAR, not from the scatter."
    if plan.recipe.caveat:
        header["COMMENT"] = f"{plan.recipe.caveat}."
    return header
