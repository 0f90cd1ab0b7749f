"""Small simulated fields, drawn without the package's own forward model."""

import numpy as np
from astropy.io import fits
from scipy import ndimage, signal

PIXEL = 0.262
NOISE = 0.005
SEEING = 1.1


def header(shape, pixel=PIXEL, **cards):
    """Return a north-up TAN header. A card set to None is left out."""
    values = {
        "CTYPE1": "RA---TAN",
        "CTYPE2": "DEC--TAN",
        "CRVAL1": 150.1,
        "CRVAL2": 2.2,
        "CRPIX1": (shape[-1] + 1) / 2,
        "CRPIX2": (shape[-2] + 1) / 2,
        "CD1_1": -pixel / 3600,
        "CD2_2": pixel / 3600,
        "BUNIT": "nanomaggy",
        **cards,
    }
    return fits.Header({key: value for key, value in values.items() if value is not None})


def viewer_header(shape, bands, pixel=PIXEL):
    numbered = {f"BAND{index}": band for index, band in enumerate(bands)}
    return header(shape, pixel, BUNIT=None, SURVEY="DECaLS", BANDS=bands, IMAGETYP="IMAGE", **numbered)


def star(shape, y, x, flux=1.0, fwhm=SEEING, pixel=PIXEL, beta=3.5):
    alpha = fwhm / pixel / 2 / np.sqrt(2 ** (1 / beta) - 1)
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    squared = ((rows - y) ** 2 + (columns - x) ** 2) / alpha**2
    return flux * (beta - 1) / (np.pi * alpha**2) * (1 + squared) ** -beta


def psf(fwhm=SEEING):
    return star((63, 63), 31, 31, fwhm=fwhm)


def blur(image, fwhm=SEEING):
    return signal.fftconvolve(image, psf(fwhm), "same")


def galaxy(shape, y, x, flux, radius, ratio=1.0, degrees=0.0, fwhm=SEEING):
    """Draw an exponential disc of half-light ``radius`` arcsec, its long axis ``degrees`` from +x."""
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    offset = (columns - x + 1j * (rows - y)) * np.exp(-1j * np.radians(degrees)) * PIXEL
    light = np.exp(-1.678 * np.hypot(offset.real, offset.imag / ratio) / radius)
    return blur(flux * light / light.sum(), fwhm)


def noise(shape, seed=0, smoothing=0.0):
    """Draw noise whose large apertures scatter as white noise of level `NOISE` would."""
    return ndimage.gaussian_filter(np.random.default_rng(seed).normal(0, NOISE, shape), smoothing)


def resampled(image, shift=0.4):
    """Shift by a fraction of a pixel with Lanczos-3, as the viewer does to an image and to its weights."""
    distance = np.arange(-3, 4) + shift
    kernel = np.sinc(distance) * np.sinc(distance / 3) * (abs(distance) < 3)
    return ndimage.convolve(np.float64(image), np.outer(kernel, kernel) / kernel.sum() ** 2)


def grid(shape, spacing, seed=0):
    """Return (y, x) positions near the centres of cells ``spacing`` wide."""
    cells = np.indices([length // spacing for length in shape]).reshape(2, -1).T
    return (cells + 0.5) * spacing + np.random.default_rng(seed).uniform(-2, 2, cells.shape)


def star_field(shape=(96, 96), spacing=48, flux=30.0, seed=0):
    places = grid(shape, spacing, seed)
    return sum(star(shape, y, x, flux) for y, x in places) + noise(shape, seed), places


def hdus(image, cards=None, invvar=None):
    result = fits.HDUList([fits.PrimaryHDU(np.float32(image), cards or header(image.shape))])
    if invvar is not None:
        weights = np.broadcast_to(invvar, image.shape).astype(np.float32)
        result.append(fits.ImageHDU(weights, fits.Header({"IMAGETYP": "INVVAR"})))
    return result


def binned(image, factor):
    rows, columns = image.shape
    return image.reshape(rows // factor, factor, columns // factor, factor).sum((1, 3), dtype=float)


def aperture(image, y, x, arcsec, scale=1):
    """Return the flux and the (y, x) centroid in a circle. Positions are in survey pixels."""
    rows, columns = (np.indices(image.shape) + 0.5) / scale - 0.5
    light = image * (np.hypot(rows - y, columns - x) * PIXEL < arcsec)
    flux = light.sum(dtype=float)
    return flux, np.array([(light * rows).sum(), (light * columns).sum()]) / flux
