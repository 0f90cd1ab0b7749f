"""A simulated sky that has the same sources wherever it is looked at from, and a known PSF.

Every profile is a sum of Gaussians, so it is drawn exactly and without the package's own forward model.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from astropy.table import Table
from scipy import optimize

PIXEL = 0.262
#: The FWHM in arcsec of each band's PSF, in the south and in the north.
SEEING = {"south": {"g": 1.3, "r": 1.15, "i": 1.05, "z": 1.0}, "north": {"g": 1.7, "r": 1.55, "z": 1.05}}
#: The noise of a pixel, in nanomaggies.
NOISE = {"g": 0.0025, "r": 0.0035, "i": 0.0055, "z": 0.01}
#: A pixel above this many nanomaggies is flagged as saturated.
SATURATION = 30.0

# The fraction of light and the relative sigma of each Gaussian: in a PSF with wings, and in an exponential
# disc of unit half-light radius.
_PSF = np.array([(0.70, 1.0), (0.25, 2.0), (0.05, 4.5)])
_DISC = np.array([(0.02, 0.19), (0.19, 0.45), (0.53, 0.88), (0.26, 1.55)])
# How much brighter than r each band is, for a g - r of 1.
_COLOURS = {"g": -1.0, "r": 0.0, "i": 0.45, "z": 0.7}
# Field sources are drawn cell by cell, each of this many degrees.
_CELL = 0.02
# In arcsec: no source's light reaches further.
_REACH = 20


@dataclass(frozen=True)
class Source:
    """A star, or a disc of half-light ``radius`` arcsec whose long axis is ``angle`` degrees east of north.

    ``mag`` is in r, and ``colour`` is g - r.
    """

    ra: float
    dec: float
    mag: float
    colour: float = 0.7
    radius: float = 0.0
    axis_ratio: float = 1.0
    angle: float = 0.0

    def flux(self, band):
        return 10 ** (0.4 * (22.5 - self.mag + self.colour * _COLOURS[band]))

    def moved(self, east, north, **changes):
        """Return a copy so many arcsec away."""
        ra = self.ra + east / 3600 / np.cos(np.radians(self.dec))
        return replace(self, ra=ra % 360, dec=self.dec + north / 3600, **changes)


@cache
def _fwhm_over_sigma():
    heights = _PSF[:, 0] / _PSF[:, 1] ** 2
    return 2 * optimize.brentq(lambda r: heights @ (np.exp(-0.5 * (r / _PSF[:, 1]) ** 2) - 0.5), 0, 5)


def _light(source, fwhm, east, north):
    """Return the fraction of a source's light in a square arcsec, at offsets in arcsec."""
    turn = np.radians(source.angle)
    along = (east * np.sin(turn) + north * np.cos(turn)) ** 2
    across = (east * np.cos(turn) - north * np.sin(turn)) ** 2
    light = 0
    for fraction, size in _DISC if source.radius else [(1, 0)]:
        for weight, width in _PSF:
            blur = (width * fwhm / _fwhm_over_sigma()) ** 2
            major = blur + (size * source.radius) ** 2
            minor = blur + (size * source.radius * source.axis_ratio) ** 2
            height = fraction * weight / (2 * np.pi * np.sqrt(major * minor))
            light = light + height * np.exp(-0.5 * (along / major + across / minor))
    return light


def psf(fwhm, side=63, pixel=PIXEL):
    north, east = (np.indices((side, side)) - side // 2) * pixel
    stamp = _light(Source(0, 0, 0), fwhm, east, north)
    return np.float32(stamp / stamp.sum())


def draw(sources, wcs, shape, band, fwhm):
    """Draw sources without noise, on a grid of survey pixels that has north up."""
    image = np.zeros(shape, np.float32)
    if not sources:
        return image
    places = wcs.wcs_world2pix([(each.ra, each.dec) for each in sources], 0)
    for source, (x, y) in zip(sources, places, strict=True):
        reach = min(7 * fwhm + 5 * source.radius, _REACH) / PIXEL
        top, bottom = np.clip([y - reach, y + reach], 0, shape[0]).astype(int)
        left, right = np.clip([x - reach, x + reach], 0, shape[1]).astype(int)
        if top < bottom and left < right:
            east = np.float32((x - np.arange(left, right)) * PIXEL)
            north = np.float32((np.arange(top, bottom)[:, None] - y) * PIXEL)
            image[top:bottom, left:right] += source.flux(band) * PIXEL**2 * _light(source, fwhm, east, north)
    return image


@cache
def _field_cell(column, row):
    """Draw 8 galaxies a square arcminute down to r = 24, and 0.7 stars."""
    random = np.random.default_rng([column, row])
    south = row * _CELL - 90
    area = (60 * _CELL) ** 2 * max(np.cos(np.radians(south)), 0)
    sources = []
    for is_star in np.repeat([True, False], random.poisson([0.7 * area, 8 * area])):
        place = (column + random.random()) * _CELL, south + random.random() * _CELL
        mag = random.uniform(17.5, 23) if is_star else max(24 - random.exponential(1.3), 18.5)
        radius = 0 if is_star else 0.4 * 10 ** (0.1 * (23 - mag) + random.normal(0, 0.15))
        shape = random.uniform(0.3, 1), random.uniform(0, 180)
        sources.append(Source(*place, mag, random.uniform(0.3, 1.4), radius, *shape))
    return sources


def _half_widths(dec, arcsec):
    """Return the degrees of RA and Dec from which light can reach a square."""
    degrees = (0.75 * arcsec + _REACH) / 3600
    return degrees / np.cos(np.radians(dec)), degrees


def field_sources(ra, dec, arcsec):
    """List the field's stars and galaxies that may show in a square."""
    wide, high = _half_widths(dec, arcsec)
    columns = range(int((ra - wide) // _CELL), int((ra + wide) // _CELL) + 1)
    rows = range(int((dec + 90 - high) // _CELL), int((dec + 90 + high) // _CELL) + 1)
    around = round(360 / _CELL)
    return [source for column in columns for row in rows for source in _field_cell(column % around, row)]


def near(sources, ra, dec, arcsec):
    """Choose those of ``sources`` that may show in a square."""
    wide, high = _half_widths(dec, arcsec)
    return [
        each
        for each in sources
        if abs(each.dec - dec) < high and abs((each.ra - ra + 180) % 360 - 180) < wide
    ]


def lens(galaxy, einstein_radius=1.6, mag=21.5, angle=0.0):
    """Return a galaxy and the knots of a blue arc, which spans 100 degrees."""
    turns = np.radians(angle + np.linspace(-50, 50, 13))
    knot = {"mag": mag + 2.5 * np.log10(len(turns)), "colour": 0.1, "radius": 0.12, "axis_ratio": 1.0}
    return [
        galaxy,
        *(galaxy.moved(*einstein_radius * np.array([np.sin(t), np.cos(t)]), **knot) for t in turns),
    ]


def simulated_targets(count, seed=0):
    """Return a table of targets, and their sources. Every fourth is in the north, and has no i.

    Each is a red galaxy. Its ``kind`` is ``galaxy``, ``lens`` if it has an arc, or ``transient`` if a blue
    point source lies 1 arcsec north of it.
    """
    random = np.random.default_rng(seed)
    rows = []
    sources = []
    for index in range(count):
        ra = round(random.uniform(140, 220), 5)
        dec = round(random.uniform(40, 60) if index % 4 == 3 else random.uniform(-10, 25), 5)
        shape = random.uniform(0.6, 1.2), random.uniform(0.6, 1), random.uniform(0, 180)
        galaxy = Source(ra, dec, random.uniform(18.5, 20), 1.4, *shape)
        kind = ("lens", "galaxy", "transient", "galaxy", "galaxy")[index % 5]
        if kind == "lens":
            sources += lens(
                galaxy, random.uniform(1.3, 2.2), random.uniform(20.5, 21.5), random.uniform(0, 360)
            )
        elif kind == "transient":
            sources += [galaxy, galaxy.moved(0, 1, mag=21.0, colour=0.0, radius=0.0)]
        else:
            sources.append(galaxy)
        rows.append((f"SIM {index + 1:03}", ra, dec, kind, round(galaxy.mag, 3)))
    return Table(rows=rows, names=("name", "ra", "dec", "kind", "mag_r")), sources
