"""What a header says that its HDU holds: the kind of map, and the bands."""

import re

from astropy.io import fits

from ...errors import InputError
from ..cards import word

#: The power that turns each kind of uncertainty map into an inverse variance, or a multiple of one.
WEIGHT_POWERS = {"invvar": 1, "weight": 1, "variance": -1, "rms": -2}
#: Each kind of map that is not the sky: its name in messages, and its labels.
KINDS = {
    "invvar": ("a weight map (inverse variance)", "invvar ivar ivm invvariance inversevariance"),
    "weight": ("a weight map", "wgt wht weight weights weightmap"),
    "variance": ("a variance map", "var variance varianceuncertainty"),
    "rms": ("an RMS map", "rms rmsmap err error errors sigma stddev uncert stddevuncertainty"),
    "maskbits": ("a mask", "maskbits"),
    "mask": ("a mask", "mask msk dq flag flg"),
    "depth": ("a depth map", "depth psfdepth galdepth"),
    "model": ("a model image", "model blobmodel"),
    "nexp": ("a map of exposure counts", "nexp expmap"),
    "psfsize": ("a map of the seeing", "psfsize"),
    "chi2": ("a chi-square map", "chi2"),
    "psf": ("a PSF", "psf epsf psfmodel modelpsf psfimage psfimg psfstamp"),
}
_BY_LABEL = {label: kind for kind, (_, labels) in KINDS.items() for label in labels.split()}
_SCIENCE = {"sci", "science", "image", "img", "flux", "data", "bgsub"}
_FILTER = re.compile(r"[a-z]|f\d{3}[a-z]+")
# A name that the user gave an extension outranks the cards copied into it.
_KEYS = ("UTYPE", "EXTNAME", "EXTTYPE", "IMTYPE", "IMAGETYP")
_SQUARED_FLUX = re.compile(r"(?P<over>1/)?(nanomagg(y|ies)|nmgy|adu|electrons?|counts?)(?P<minus>-)?2")


def _split_name(header: fits.Header) -> tuple[str, str]:
    """Split an extension's name, such as ``DES_I_RMS`` or ``WHT_G``, into its owner and its label."""
    words = re.findall(r"[a-z0-9]+", word(header, "EXTNAME"))
    labels = {*_BY_LABEL, *_SCIENCE}
    if "".join(words) in labels:
        return "", "".join(words)
    if words and words[-1] in labels:
        return "_".join(words[:-1]), words[-1]
    # Only a band may follow the label: PSF_MATCHED is no PSF.
    if len(words) == 2 and words[0] in labels and _FILTER.fullmatch(words[1]):
        return words[1], words[0]
    return "_".join(words), ""


def owner_of(header: fits.Header) -> str:
    """Return the part of an extension's name that an image shares with its maps, such as ``des_i``."""
    return _split_name(header)[0]


def _labels(header: fits.Header) -> list[str]:
    return [
        _split_name(header)[1] if key == "EXTNAME" else re.sub(r"[\W_]", "", word(header, key))
        for key in _KEYS
    ]


def kind_of(header: fits.Header) -> str:
    """Return one of `KINDS`, or ``image``."""
    kinds = [_BY_LABEL[label] for label in _labels(header) if label in _BY_LABEL]
    if kinds:
        return kinds[0]
    unit = _SQUARED_FLUX.fullmatch(re.sub(r"[\s()^*]", "", word(header, "BUNIT")))
    if unit:
        return "invvar" if unit["over"] or unit["minus"] else "variance"
    return "image"


def is_science(header: fits.Header) -> bool:
    """Say whether an HDU is labelled as the image of the sky."""
    return not _SCIENCE.isdisjoint(_labels(header))


def band_names(header: fits.Header, count: int) -> tuple[str, ...]:
    """Name each of ``count`` planes, leaving a name empty where the cards do not settle it."""
    # In a brick, and in a plane cut from a cube, BANDn describe more than this image.
    own = word(header, "FILTERX", "BAND")
    if count == 1 and own:
        return (own,)
    listed = word(header, "BANDS")
    names = re.findall(r"[^,\s]+", listed) if re.search(r"[,\s]", listed) else list(listed)
    cards = (word(header, f"BAND{index}") for index in range(count + 1))
    numbered = [name for name in cards if name]
    for candidates in (numbered, names):
        if len(set(candidates)) == len(candidates) == count and len(names) <= count:
            return tuple(candidates)
    own = word(header, "FILTER", "FPA.FILTER")
    if count == 1 and own:
        return (own.replace(".", " ").split(" ")[0],)
    return ("",) * count


def wavelength_rank(band: str) -> int:
    """Order a band such as ``g`` or ``decam_g`` from blue to red. An unknown one is -1."""
    return "ugrizyjhk".find(band.rpartition("_")[2] or "?")


def choose_bands(names: tuple[str, ...], band: str | None) -> list[int]:
    """Index the named band, or all of them. A single unnamed plane answers to any name."""
    if band is None or names == ("",):
        return list(range(len(names)))
    choices = [name or str(index) for index, name in enumerate(names)]
    wanted = str(band).strip().lower()
    if wanted not in choices:
        raise InputError(f"it has no band {band!r}; choose one of {', '.join(choices)}.")
    return [choices.index(wanted)]
