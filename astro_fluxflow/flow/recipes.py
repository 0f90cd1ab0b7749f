"""The recipes by name."""

from dataclasses import fields
from typing import Any

from ..errors import InputError, argument
from .faithful import Faithful
from .firm import Firm
from .fluxflow import FluxFlow
from .sampler import Recipe

RECIPES: dict[str, Any] = {each.name: each for each in (Faithful, FluxFlow, Firm)}


def build_recipe(name: str, parameters: dict[str, Any], **changes: Any) -> Recipe:
    """Make a recipe from a model's ``parameters``, with those ``changes`` that are not `None`."""
    changes = {key: value for key, value in changes.items() if value is not None}
    for key in changes.keys() - {field.name for field in fields(RECIPES[name])}:
        raise InputError(
            f"{argument(key)} applies only to a FluxFlow model; add {argument('model', 'fluxflow')}."
        )
    return RECIPES[name](**(parameters | changes))
