"""Figures that need no pyplot, and are saved whole or not at all."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from ..errors import UsageError, argument
from ..io.atomic import atomic_path


class NotebookFigure(Figure):
    """A figure that a notebook shows although pyplot has not set it up."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def check_figure_name(path: Path) -> None:
    """Refuse a ``plot`` whose extension is no format of picture."""
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise UsageError(f"end the name of {argument('plot')} in .png, .pdf or .svg.")


def save_figure(figure: Figure, path: Path, *, overwrite: bool) -> None:
    """Write a figure in the format of its name."""
    # Given the name of a nameless file, Pillow 11.0 resolves the link and writes elsewhere.
    with atomic_path(path, overwrite=overwrite) as partial, partial.open("wb") as file:
        figure.savefig(file, format=path.suffix[1:].lower())
