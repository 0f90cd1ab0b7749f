"""The description that a model file carries in its ONNX metadata."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ..arrays.types import Image
from ..errors import InputError
from ..flow.recipes import RECIPES, build_recipe
from ..optics.psf import GaussianMixture

#: Format 2 adds joint networks. A card of format 1 reads as one that is not.
FORMAT_VERSION = 2


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    """What a network was trained for, and how.

    ``parameters`` are the fields of the recipe, and ``widths`` the channels of the network.
    ``stride`` and ``reach`` are in survey pixels, ``fwhm_range`` in arcsec and ``noise_range`` in
    nanomaggies a survey pixel. ``commands`` reproduce the model.
    """

    recipe: str
    parameters: dict[str, Any]
    scale: int
    normalisation: str
    widths: tuple[int, ...]
    stride: int
    reach: int
    target_psf: GaussianMixture
    fwhm_range: tuple[float, float]
    noise_range: tuple[float, float]
    training_data: str
    commands: tuple[str, ...]

    def suits_seeing(self, fwhm: Image) -> bool:
        """Say whether the network was trained for all of these widths, in arcsec."""
        best, worst = self.fwhm_range
        return bool(best <= fwhm.min() and fwhm.max() <= worst)

    def to_metadata(self) -> dict[str, str]:
        """Encode the card as ONNX metadata."""
        return {"astro_fluxflow_format": str(FORMAT_VERSION), "astro_fluxflow_card": json.dumps(asdict(self))}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> "ModelCard":
        """Decode a card, refusing one that this version cannot follow."""
        version = metadata.get("astro_fluxflow_format")
        if version is None:
            raise InputError("it has no model card; make it with `astro-fluxflow export`.")
        if version not in map(str, range(1, FORMAT_VERSION + 1)):
            raise InputError(f"its format is {version}, not {FORMAT_VERSION}; upgrade astro-fluxflow.")
        try:
            card = cls(**json.loads(metadata["astro_fluxflow_card"]))
            if card.recipe in RECIPES:
                build_recipe(card.recipe, card.parameters)
            sizes = (card.scale, (2, 4)), (card.stride, range(1, 65)), (card.reach, range(1, 513))
            if not all(type(value) is int and value in allowed for value, allowed in sizes):
                raise ValueError("impossible sizes")
        except (KeyError, TypeError, ValueError) as error:
            raise InputError("its model card is damaged; export it again.") from error
        if card.recipe not in RECIPES:
            raise InputError(f"its recipe {card.recipe!r} is unknown; upgrade astro-fluxflow.")
        return card
