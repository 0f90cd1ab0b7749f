"""The input, the output and the residual side by side."""

from typing import Any

import numpy as np
from astropy.table import Table
from astropy.visualization.wcsaxes import WCSAxes
from matplotlib.patheffects import withStroke

from ..arrays.windows import corner, holds, shape_of, whole
from ..errors import InputError, argument
from ..io.output.result import Result
from ..io.tables.positions import read_positions
from ..io.wcs import moved, zoomed
from .figures import NotebookFigure
from .views import Views

# In arcsec: a panel cannot show the detail of a wider image.
_WIDEST = 118
# In sigma a survey pixel.
_MISFIT = 5


def _number_sources(axes: WCSAxes, catalog: Table) -> None:
    """Circle the sources that lie in the picture, and write each one's ``id`` beside it."""
    if not isinstance(catalog, Table) or "id" not in catalog.colnames:
        raise InputError(f"{argument('catalog')} must be a table with an id column, as measure returns.")
    if not len(catalog):
        return
    positions = read_positions(catalog).pixels(axes.wcs)
    shape = np.shape(np.asarray(axes.images[0].get_array()))[:2]
    inside = holds(whole(shape), positions)
    axes.set_autoscale_on(False)
    axes.plot(*positions[inside].T[::-1], "o", color="lime", markersize=9, fillstyle="none", mew=0.5)
    style = {"color": "lime", "fontsize": 7, "ha": "center", "va": "center", "parse_math": False}
    style["path_effects"] = [withStroke(linewidth=1.5, foreground="black")]
    for (y, x), number in zip(positions[inside], catalog["id"][inside], strict=True):
        # Above the circle, unless that is off the picture.
        rise = 9 if y < 0.94 * shape[0] else -10
        axes.annotate(str(number), (x, y), (0, rise), textcoords="offset points", in_layout=False, **style)


def comparison_figure(result: Result, center: Any, size: Any, catalog: Table | None) -> NotebookFigure:
    """Do the work of `Result.plot`."""
    coadd = result.coadd
    views = Views(result, center, size, _WIDEST)
    window = views.window
    names = views.band_names
    misfit = sum(band.residual[window] for band in views.bands) / np.sqrt(len(views.bands))

    rows, columns = shape_of(window)
    figure = NotebookFigure((14, 0.9 + 4.1 * np.clip(rows / columns, 0.3, 1.5)), layout="constrained")
    wcs = moved(coadd.wcs, corner(window))
    panels = (
        ("Input" + (f" ({', '.join(names)})" if all(names) else ""), 1, views.input()),
        ("Output (model-generated)", result.scale, views.output()),
        ("Residual", 1, None),
    )
    for number, (title, zoom, values) in enumerate(panels, 1):
        axes = figure.add_subplot(
            1, 3, number, projection=zoomed(wcs, (zoom, zoom), (rows * zoom, columns * zoom))
        )
        axes.set_title(title)
        if values is None:
            image = axes.imshow(misfit, origin="lower", cmap="RdBu_r", vmin=-_MISFIT, vmax=_MISFIT)
            figure.colorbar(image, label="sigma", shrink=0.8)
        else:
            axes.imshow(values, origin="lower")
        for coordinate, kind in zip(axes.coords, wcs.wcs.ctype, strict=True):
            coordinate.set_axislabel(kind[:4].rstrip("-").replace("DEC", "Dec"))
        if number > 1:
            axes.coords[1].set_ticklabel_visible(False)
    if catalog is not None:
        _number_sources(figure.axes[1], catalog)
    if (rows, columns) != coadd.shape:
        figure.suptitle(f"{columns} x {rows} of the input's {coadd.shape[1]} x {coadd.shape[0]} pixels")
    return figure
