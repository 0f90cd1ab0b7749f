"""The four views by which a result is judged by eye."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, aliasing
from ..io.fits_files import blaming
from ..io.images.reader import name_of
from ..io.output.reader import opened_result
from ..io.output.result import Result
from ..optics.psf import SURVEY_PIXEL
from ..photometry.subtraction import source_model
from ..plotting.views import Views
from ..warning_filters import restoring_filters

#: In arcsec: wide enough for the arcs of a group of galaxies, and narrow enough to show those of one.
USUAL_SIZE = 30
# In arcsec: a list of candidates may give the position of an arc, this far from its lens.
_CENTRAL = 3


@contextmanager
def opened_output(source: Any) -> Iterator[Result]:
    """Yield a result, or the one in a file, whose pixels are read only as they are needed."""
    if isinstance(source, Result):
        yield source
        return
    with (
        blaming(name_of(source)),
        aliasing({"zero_point": None}),
        opened_result(source, None, None) as result,
    ):
        if result is None:
            raise InputError("it is not a sharpened image; give the file that `superres` made of it.")
        yield result


def four_views(views: Views) -> dict[str, NDArray[np.uint8]]:
    """Do the work of `gallery_views`."""
    pictures = {"input": views.input(), "output": views.output()}
    fit = source_model(views.result, views.window, views.position)
    if fit is not None and np.linalg.norm(fit.position - views.position) * SURVEY_PIXEL < _CENTRAL:
        pictures["subtracted"] = views.output(without=fit.sharpened)
    return pictures | {"residual": views.residual()}


@restoring_filters()
def gallery_views(source: Any, *, center: Any = None, size: Any = None) -> dict[str, NDArray[np.uint8]]:
    """Draw the pictures that `gallery` shows of a result, in colour and at one stretch.

    Parameters
    ----------
    source : `Result`, or its file
        The sharpened image or cube.
    center : `~astropy.coordinates.SkyCoord`, or RA and Dec in degrees, optional
        The middle of the pictures. The default is the data nearest the middle of the image.
    size : float or `~astropy.units.Quantity`, optional
        Their side in arcsec. The default is the whole image, up to 30 arcsec.

    Returns
    -------
    dict of array
        ``input``, ``output``, ``subtracted`` and ``residual``, as RGB bytes for ``imshow`` with
        ``origin="lower"``. ``subtracted`` is the output less the fit to the central source, and is
        absent if none lies within 3 arcsec of the centre.

    Raises
    ------
    InputError
        If the source is no result, or the centre is not on it.

    Examples
    --------
    >>> from importlib.resources import files
    >>> import astro_fluxflow as aff
    >>> result = aff.superresolve(files("astro_fluxflow") / "data" / "demo.fits")
    >>> aff.gallery_views(result, size=10)["output"].shape
    (76, 76, 3)
    """
    with opened_output(source) as result:
        return four_views(Views(result, center, size, USUAL_SIZE))
