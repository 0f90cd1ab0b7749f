"""Write a catalogue's segmentation map."""

from pathlib import Path

from astropy.io import fits

from ...arrays.out_of_core import ImageLike
from ..atomic import atomic_path
from ..tables.writer import FORMAT_VERSION
from .writer import append_image, check_name, in_strips


def write_labels(
    labels: ImageLike, cards: fits.Header, path: Path, *, overwrite: bool, inputs: set[str]
) -> None:
    """Write a segmentation map under ``cards``, never over a file whose SHA-256 is in ``inputs``."""
    check_name(path)
    cards["IMTYPE"] = "mask", "each source's pixels hold its catalogue id"
    cards["TABLEFMT"] = FORMAT_VERSION, "astro-fluxflow catalogue format version"
    with atomic_path(path, overwrite=overwrite, inputs=inputs) as partial:
        append_image(partial, "", labels.shape, "int32", cards, in_strips(labels))
