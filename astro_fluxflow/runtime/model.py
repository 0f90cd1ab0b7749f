"""A trained network, ready to run."""

import hashlib
import os
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as status

from ..arrays.types import Image
from ..errors import InputError, argument
from ..flow.recipes import RECIPES, build_recipe
from . import integer
from .card import ModelCard
from .devices import open_session
from .precision import to_float16

PRECISIONS = ("auto", "float32", "float16", "int8")
PACKAGED = Path(__file__).parent / "models"
_BAD_GRAPH = (
    status.InvalidProtobuf,
    status.InvalidGraph,
    status.InvalidArgument,
    status.Fail,
    status.NotImplemented,
)


@dataclass(frozen=True)
class Model:
    """An ONNX Runtime session with its card, its file's bytes and SHA-256, and where and how it runs.

    With ``integers``, the session of floats runs only around bright sources.
    """

    name: str
    sha256: str
    card: ModelCard
    device: str
    precision: str
    session: onnxruntime.InferenceSession
    graph: bytes = field(repr=False)
    integers: onnxruntime.InferenceSession | None = None

    def __call__(self, features: Image) -> Image:
        """Run the network on sides that are multiples of the card's stride.

        The answer holds only further than the card's reach from the edges.
        """
        answer = (self.integers or self.session).run(["answer"], {"features": features})[0]
        if self.integers is not None:
            integer.mend_bright(answer, features, replace(self, integers=None), self.card)
        return answer

    def in_integers(self, threads: int) -> "Model":
        """Take the integer network, which finds only the posterior mean, or raise why it cannot run."""
        text = self.session.get_modelmeta().custom_metadata_map.get(integer.METADATA)
        if text is None:
            raise InputError(f"model {self.name} has no integer network, which `export --int8` adds")
        if self.device != "cpu":
            raise InputError("the integer network runs only on a CPU")
        session = integer.open_integer(text, threads)
        if session is None:
            raise InputError("this processor lacks VNNI, without which its integer sums overflow")
        return replace(self, precision="int8", integers=session)


@lru_cache(maxsize=4)
def _open(name: str, graph: bytes, device: str, threads: int, precision: str) -> Model:
    try:
        converted = graph if precision == "float32" else to_float16(graph)
        session, used = open_session(converted, device, threads, precision)
    except _BAD_GRAPH as error:
        raise InputError("it is not an ONNX model; make one with `astro-fluxflow export`.") from error
    card = ModelCard.from_metadata(session.get_modelmeta().custom_metadata_map)
    expected = [("features", build_recipe(card.recipe, card.parameters).channels(card.scale)[0])]
    if [(each.name, *each.shape[1:2]) for each in session.get_inputs()] != expected:
        raise InputError("its network does not match its card; export it again.")
    return Model(name, hashlib.sha256(graph).hexdigest(), card, used, precision, session, graph)


def model_path(model: str | os.PathLike[str], scale: int | None) -> Path:
    """Return the file that a recipe's name or a path means."""
    return PACKAGED / f"{model}_x{scale or 2}.onnx" if model in RECIPES else Path(model)


def load_model(
    model: str | os.PathLike[str], scale: int | None, device: str, threads: int, precision: str = "float32"
) -> Model:
    """Open the packaged model of a recipe or an ONNX file, reusing an open session if there is one.

    Without a ``scale``, a file gives its own and a name gives 2.
    """
    path = model_path(model, scale)
    if model in RECIPES and not path.exists():
        raise InputError(
            f"model {model} is packaged for scale 2 only; leave out {argument('scale')}, or train your own."
        )
    try:
        loaded = _open(path.name, path.read_bytes(), device, threads, precision)
    except OSError as error:
        raise InputError(
            f"model {model}: {error.strerror}; give {', '.join(RECIPES)} or an ONNX file."
        ) from error
    except InputError as error:
        raise InputError(f"model {model}: {error}") from error
    if scale not in (None, loaded.card.scale):
        raise InputError(
            f"model {model} is for scale {loaded.card.scale}, not {scale}; leave out {argument('scale')}."
        )
    return loaded
