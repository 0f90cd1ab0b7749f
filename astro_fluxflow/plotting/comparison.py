"""The input, the output and the residual side by side."""

from typing import Any

import numpy as np
from astropy.visualization import LuptonAsinhStretch, make_lupton_rgb

from ..arrays.types import Image
from ..arrays.windows import Window, corner, cut, overlap, scaled, shape_of, square, whole
from ..io.cutouts import pixel_of, side_pixels
from ..io.images.labels import wavelength_rank
from ..io.output.bands import Flag
from ..io.output.result import Result
from ..io.tables.positions import read_position
from ..io.wcs import moved, zoomed
from .figures import NotebookFigure

# In survey pixels: a panel cannot show the detail of a wider image.
_WIDEST = 450
# In sigma a survey pixel.
_BLACK = -2
_LINEAR = 3
_WHITE = 350
_MISFIT = 5


def _window(result: Result, position: Image | None, side: int) -> Window:
    """Return the square at ``position``, or else the nearest to the middle that mostly holds data."""
    shape = result.coadd.shape
    band = result.band_results[0]
    if position is None:
        if max(shape) <= side:
            return whole(shape)
        data = overlap(band.psf_window, shape)[0]
        extent = np.array(shape_of(data))
        steps = np.meshgrid(*(side * np.arange(-half, half + 1) for half in extent // side // 2 + 1))
        position = np.zeros(2)
        most = -1.0
        for step in sorted(np.reshape(steps, (2, -1)).T, key=lambda each: np.hypot(*each)):
            candidate = corner(data) + extent / 2 + step
            covered = np.mean(cut(band.flags, square(candidate, side), Flag.NO_DATA) & Flag.NO_DATA == 0)
            if covered > most:
                position = candidate
                most = covered
            if most > 0.5:
                break
    return overlap(square(position, side), shape)[0]


def _shown(names: tuple[str, ...]) -> list[int]:
    """Index the bands for red, green and blue, or else the reddest."""
    order = sorted(range(len(names)), key=lambda index: -wavelength_rank(names[index]))
    return [order[0], order[len(order) // 2], order[-1]] if len(order) >= 3 else order[:1]


def _stretched(bands: Image) -> Image:
    """Stretch one or three bands, in units of the noise."""
    if len(bands) == 1:
        low, high = np.arcsinh(np.divide([_BLACK, _WHITE], _LINEAR))
        return np.stack(3 * [((np.arcsinh(bands[0] / _LINEAR) - low) / (high - low)).clip(0, 1)], axis=-1)
    stretch = LuptonAsinhStretch(stretch=7 * _LINEAR, Q=8)
    return make_lupton_rgb(*bands, minimum=_BLACK / 2, stretch_object=stretch)


def comparison_figure(result: Result, center: Any, size: Any) -> NotebookFigure:
    """Draw ``side`` survey pixels around a (y, x) position, at one stretch of surface brightness."""
    coadd = result.coadd
    scale = result.scale
    position = None if center is None else pixel_of(read_position(center), coadd)
    window = _window(result, position, _WIDEST if size is None else side_pixels(size, coadd.wcs))
    chosen = _shown(coadd.bands)
    bands = [result.band_results[each] for each in chosen]
    names = [coadd.bands[each] for each in chosen]
    # One scale for all bands keeps their colours; a typical galaxy is brighter in the redder ones.
    noise = np.mean([band.noise for band in bands]) * np.array([1.5, 1, 0.6] if len(bands) > 1 else [1])
    sky = np.reshape([band.sky for band in bands], (-1, 1, 1))
    before = np.array([coadd.planes[each].data[window] for each in chosen])
    after = np.array([result.band_image(each)[scaled(window, scale)] for each in chosen]) * scale**2
    misfit = sum(band.residual[window] for band in bands) / np.sqrt(len(bands))

    rows, columns = shape_of(window)
    figure = NotebookFigure((14, 0.9 + 4.1 * np.clip(rows / columns, 0.3, 1.5)), layout="constrained")
    wcs = moved(coadd.wcs, corner(window))
    panels = (
        ("Input" + (f" ({', '.join(names)})" if all(names) else ""), 1, before),
        ("Output (model-generated)", scale, after),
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
            axes.imshow(_stretched((values - sky) / noise[:, None, None]), origin="lower")
        for coordinate, kind in zip(axes.coords, wcs.wcs.ctype, strict=True):
            coordinate.set_axislabel(kind[:4].rstrip("-").replace("DEC", "Dec"))
        if number > 1:
            axes.coords[1].set_ticklabel_visible(False)
    if (rows, columns) != coadd.shape:
        figure.suptitle(f"{columns} x {rows} of the input's {coadd.shape[1]} x {coadd.shape[0]} pixels")
    return figure
