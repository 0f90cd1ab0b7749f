"""The options of `superresolve`, grouped by what they decide. Its docstring describes each."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from ..errors import InputError, UsageError, argument, check_count, check_keywords
from ..runtime.devices import DEVICES
from ..runtime.model import PRECISIONS

#: Every sample is stored at the size of the image.
MOST_SAMPLES = 100
#: In survey pixels. A smaller tile would be almost all margin.
SMALLEST_TILE = 16


def check_choice(name: str, value: Any, allowed: tuple[str, ...]) -> None:
    """Refuse an option that is not one of those ``allowed``."""
    if value not in allowed:
        raise InputError(f"{argument(name)} must be one of {', '.join(allowed)}, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How the input is read: the options of `read_coadd`."""

    band: str | None = None
    hdu: int | str | None = None
    wcs: Any = None
    invvar: Any = None
    weight_kind: str | None = None
    zero_point: float | None = None
    flux_per: str | None = None


@dataclass(frozen=True, kw_only=True)
class Seeing:
    """The PSF or its width, if the user gives one."""

    psf: Any = None
    fwhm: Any = None

    def __post_init__(self) -> None:
        if self.psf is not None and self.fwhm is not None:
            raise UsageError(f"{argument('psf')} and {argument('fwhm')} both give the PSF; leave one out.")


@dataclass(frozen=True, kw_only=True)
class Method:
    """The model, and how it is sampled."""

    scale: int | None = None
    model: str | os.PathLike[str] = "default"
    steps: int | None = None
    separate: bool = False
    std: bool = False
    samples: int | None = None
    correction: str | None = None
    psf_sigma: float | None = None
    snr: float | None = None
    eta: float | None = None
    seed: int = 0
    precision: str = "auto"

    def __post_init__(self) -> None:
        if self.scale not in (None, 2, 4):
            raise InputError(f"{argument('scale')} must be 2 or 4, not {self.scale!r}.")
        check_count("steps", self.steps, 1)
        check_count("samples", self.samples or None, 2, MOST_SAMPLES)
        check_count("seed", self.seed, 0)
        check_choice("precision", self.precision, PRECISIONS)


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What a run may use. None of it changes the result beyond rounding."""

    device: str = "auto"
    threads: int | None = None
    tile_size: int | None = None
    scratch_dir: str | os.PathLike[str] | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        check_choice("device", self.device, DEVICES)
        check_count("threads", self.threads, 1)
        check_count("tile_size", self.tile_size, SMALLEST_TILE)


_GROUPS = {"reading": Reading, "seeing": Seeing, "method": Method, "resources": Resources}
_UNGROUPED = ("center", "size", "cards")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Everything that `superresolve` is told, but for its input and its output."""

    reading: Reading = field(default_factory=Reading)
    seeing: Seeing = field(default_factory=Seeing)
    method: Method = field(default_factory=Method)
    resources: Resources = field(default_factory=Resources)
    center: Any = None
    size: Any = None
    cards: Mapping[str, Any] | None = None

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Group keywords of `superresolve`, and refuse any other. `None` stands for the default."""
        check_keywords(keywords, cls().keywords())
        given = {name: value for name, value in keywords.items() if value is not None}
        for name, group in _GROUPS.items():
            given[name] = group(
                **{each.name: given.pop(each.name) for each in fields(group) if each.name in given}
            )
        return cls(**given)

    def keywords(self) -> dict[str, Any]:
        """Return the keywords of `superresolve` that mean these options."""
        keywords = {name: getattr(self, name) for name in _UNGROUPED}
        for name in _GROUPS:
            keywords |= vars(getattr(self, name))
        return keywords
