"""What decides a training run, and each recipe's defaults."""

from dataclasses import asdict, dataclass
from typing import Any

from ..errors import InputError

#: The settings that end a run, of which the first to be reached counts.
BUDGET = ("steps", "minutes", "epochs")
_DEFAULTS: dict[str, dict[str, Any]] = {
    "default": {},
    "fluxflow": {"batch_size": 32, "widths": (48,), "optimiser": "adamw", "learning_rate": 1e-4},
    "firm": {"widths": (16, 32, 64), "optimiser": "adamw", "learning_rate": 3e-3},
}
_FLUXFLOW_EPOCHS = 300
# A GPU takes no longer over this many examples than over four.
_GPU_BATCH = 64
_FLUXFLOW_ONLY = (
    "no_weight_map",
    "no_source_weight",
    "crop",
    "latest_time",
    "clip_percent",
    "bridge",
    "fit_sigma",
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of ``train``. ``start`` is the name and SHA-256 of a model to fine-tune."""

    scale: int
    recipe: str = "default"
    steps: int | None = None
    minutes: float | None = None
    epochs: float | None = None
    seed: int = 0
    batch_size: int = 4
    crop: int | None = None
    noise: tuple[float, float] | None = None
    widths: tuple[int, ...] = (32, 48, 96)
    optimiser: str = "muon"
    learning_rate: float = 8e-4
    no_weight_map: bool = False
    no_source_weight: bool = False
    latest_time: float = 1.0
    clip_percent: tuple[float, float] = (0.01, 0.01)
    bridge: bool = False
    fit_sigma: bool = False
    start: tuple[str, str] | None = None

    @classmethod
    def for_recipe(cls, recipe: str, *, gpu: bool = False, **given: Any) -> "Settings":
        """Complete the settings that are ``given``, and not `None`, with a recipe's defaults."""
        values: dict[str, Any] = ({"batch_size": _GPU_BATCH} if gpu else {}) | _DEFAULTS[recipe]
        values |= {name: value for name, value in given.items() if value is not None}
        if not any(name in values for name in BUDGET):
            if recipe != "fluxflow":
                raise InputError("training needs a budget; give --steps, --minutes or --epochs.")
            values["epochs"] = _FLUXFLOW_EPOCHS
        for name in _FLUXFLOW_ONLY:
            if values.get(name) and recipe != "fluxflow":
                raise InputError(f"--{name.replace('_', '-')} needs --recipe fluxflow.")
        settings = cls(recipe=recipe, **values)
        count = 1 if recipe == "fluxflow" else 3
        if len(settings.widths) != count:
            raise InputError(f"the {recipe} recipe takes {count} of --widths, not {len(settings.widths)}.")
        return settings

    def options(self) -> str:
        """Spell the settings that are not the recipe's defaults as options of ``train``."""
        usual = asdict(Settings(scale=0, **_DEFAULTS[self.recipe]))
        words = []
        for name, value in asdict(self).items():
            if value != usual[name] and name != "start":
                text = (
                    ("," if name == "widths" else " ").join(map(str, value))
                    if isinstance(value, tuple)
                    else str(value)
                )
                words += [f"--{name.replace('_', '-')}", *([] if value is True else [text])]
        return " ".join(words)
