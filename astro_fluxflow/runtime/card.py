"""The description that a model file carries in its ONNX metadata."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from ..errors import InputError
from ..flow import faithful
from ..optics.psf import GaussianMixture

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    """What a network was trained for, and how.

    ``stride`` and ``reach`` are in survey pixels, ``fwhm_range`` in arcsec and ``noise_range`` in
    nanomaggies a survey pixel. ``commands`` reproduce the model.
    """

    recipe: str
    scale: int
    normalisation: str
    stride: int
    reach: int
    target_psf: GaussianMixture
    fwhm_range: tuple[float, float]
    noise_range: tuple[float, float]
    training_data: str
    commands: tuple[str, ...]

    def to_metadata(self) -> dict[str, str]:
        """Encode the card as ONNX metadata."""
        return {"astro_fluxflow_format": str(FORMAT_VERSION), "astro_fluxflow_card": json.dumps(asdict(self))}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> "ModelCard":
        """Decode a card, refusing one that this version cannot follow."""
        version = metadata.get("astro_fluxflow_format")
        if version is None:
            raise InputError("it has no model card; make it with `astro-fluxflow export`.")
        if version != str(FORMAT_VERSION):
            raise InputError(f"its format is {version}, not {FORMAT_VERSION}; upgrade astro-fluxflow.")
        try:
            card = cls(**json.loads(metadata["astro_fluxflow_card"]))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError("its model card is damaged; export it again.") from error
        if card.recipe != faithful.NAME:
            raise InputError(f"its recipe {card.recipe!r} is unknown; upgrade astro-fluxflow.")
        if card.scale not in (2, 4) or not all(
            type(each) is int and 0 < each <= 512 for each in (card.stride, card.reach)
        ):
            raise InputError("its model card is damaged; export it again.")
        return card
