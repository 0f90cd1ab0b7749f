"""A loopback server that answers as the Legacy Surveys' viewer and archive do, with simulated sky.

From Python::

    targets, sources = simulated_targets(200)
    with SurveyServer(sources) as server:
        download(targets=targets, server=server.url)

From a shell, this writes ``targets.csv``, prints the address and serves until it is interrupted::

    python -m tests.survey.server --targets 200 --output targets.csv

South of Dec -70 there are no bricks, and from there to -69 there are bricks without exposures.
"""

import argparse
import contextlib
import io
import re
import threading
import zlib
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from astro_fluxflow.survey.bricks import brick_centre, brick_name, brick_position

from . import sky
from .sky import NOISE, PIXEL, SATURATION, SEEING, simulated_targets

NO_BRICKS, NO_EXPOSURES = -70, -69
_LAYERS = {
    "ls-dr9-north": "grz",
    "ls-dr9-south": "grz",
    "ls-dr10-south": "griz",
    "ls-dr11-north": "grz",
    "ls-dr11-south": "grz",
    "ls-dr11-south-griz": "griz",
}
_FILE = re.compile(
    r"/(?P<release>dr\d+)/(?P<side>\w+)/coadd/(?P<ra>\d{3})/(?P<brick>(?P=ra)\w{5})"
    r"/legacysurvey-(?P=brick)-(maskbits|(?P<kind>image|invvar|psfsize)-(?P<band>\w))\.fits\.fz"
)
_BRICK_SIDE = 3600
_NOISE_TILE = 120
_SATURATION_BITS = {"g": 2, "r": 3, "z": 4, "i": 14}


@dataclass(frozen=True)
class Reply:
    """An answer. Only the first ``sent`` bytes of its body are sent, and none of it for a status of 0."""

    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    sent: int | None = None


CRASH = Reply(500, b"<!doctype html>\n<title>Server Error (500)</title>\n<h1>Server Error (500)</h1>\n")
NOT_FOUND = Reply(404, b"<!doctype html>\n<title>Not Found</title>\n")


@dataclass(frozen=True)
class Request:
    """What was asked. ``kind`` is ``image``, ``mask``, ``psf`` or ``file``."""

    method: str
    kind: str
    path: str
    query: dict
    agent: str


def fits_reply(hdus):
    stream = io.BytesIO()
    fits.HDUList(hdus).writeto(stream)
    return Reply(200, stream.getvalue(), {"Content-Type": "image/fits"})


def _grid(ra, dec, x, y):
    """Return the cards of survey pixels whose (x, y), counted from 1, is at a position."""
    values = {
        "CTYPE1": "RA---TAN",
        "CTYPE2": "DEC--TAN",
        "CRVAL1": ra,
        "CRVAL2": dec,
        "CRPIX1": x,
        "CRPIX2": y,
    }
    return {**values, "CD1_1": -PIXEL / 3600, "CD1_2": 0.0, "CD2_1": 0.0, "CD2_2": PIXEL / 3600}


def _brick_grid(centre, left=0, bottom=0):
    return _grid(*centre, (_BRICK_SIDE + 1) / 2 - left, (_BRICK_SIDE + 1) / 2 - bottom)


def _noise(label, left, bottom, shape):
    """Draw unit noise that is the same in each request for one brick's pixel."""
    rows = range(bottom // _NOISE_TILE, (bottom + shape[0] - 1) // _NOISE_TILE + 1)
    columns = range(left // _NOISE_TILE, (left + shape[1] - 1) // _NOISE_TILE + 1)

    def tile(row, column):
        random = np.random.default_rng([zlib.crc32(label.encode()), row, column])
        return random.standard_normal((_NOISE_TILE, _NOISE_TILE), np.float32)

    tiles = np.block([[tile(row, column) for column in columns] for row in rows])
    return tiles[bottom % _NOISE_TILE :, left % _NOISE_TILE :][: shape[0], : shape[1]]


class SurveyServer:
    """Serves ``sources``, among field stars and galaxies if ``crowded``, while it is entered.

    Attributes
    ----------
    url
        What to give as ``server``, for cutouts and for bricks.
    requests
        Each `Request` so far.
    intercept
        A function of a `Request`. A `Reply` that it returns is sent instead of the usual one.
    largest
        Larger cutouts are silently clipped to this many pixels.
    brick_pixels
        A brick's files hold only its middle, so many pixels wide, to be quick. A whole one has 3600.
    missing_bands
        The bands that were not observed.
    """

    def __init__(self, sources=(), *, crowded=True, port=0):
        self.sources = list(sources)
        self.crowded = crowded
        self.requests = []
        self.intercept = lambda request: None
        self.largest = 3000
        self.brick_pixels = 600
        self.missing_bands = ""
        self._http = ThreadingHTTPServer(("127.0.0.1", port), _Handler)
        self._http.survey = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def _draw(self, cards, shape, side, band):
        wcs = WCS(fits.Header(cards))
        ra, dec = map(float, wcs.wcs_pix2world(shape[1] / 2, shape[0] / 2, 0))
        square = ra, dec, max(shape) * PIXEL
        sources = sky.near(self.sources, *square) + (sky.field_sources(*square) if self.crowded else [])
        return sky.draw(sources, wcs, shape, band, SEEING[side][band])

    def _maps(self, centre, left, bottom, shape, side, band):
        """Return the image and the inverse variance of part of a brick."""
        if centre[1] < NO_EXPOSURES:
            return np.zeros((2, *shape), np.float32)
        image = self._draw(_brick_grid(centre, left, bottom), shape, side, band)
        noise = NOISE[band] * _noise(f"{centre}{side}{band}", left, bottom, shape)
        return image + noise, np.full(shape, NOISE[band] ** -2, np.float32)

    def _maskbits(self, cards, shape, side):
        """Flag the saturated pixels, which only the listed sources are bright enough to have."""
        wcs = WCS(fits.Header(cards))
        bright = sky.near(
            [each for each in self.sources if each.mag < 17], *wcs.wcs.crval, _BRICK_SIDE * PIXEL
        )
        bits = np.zeros(shape, np.int32)
        for band, fwhm in SEEING[side].items():
            bits[sky.draw(bright, wcs, shape, band, fwhm) > SATURATION] |= 1 << _SATURATION_BITS[band]
        return bits

    def _subimage(self, ra, dec, size, side, bands, cards):
        hdus = [fits.PrimaryHDU(header=fits.Header({**cards, "IMAGETYP": "image"}))]
        reach = (size / 2 + 100) * PIXEL / 3600
        steps = np.linspace(-reach, reach, 3)
        widening = 1 / np.cos(np.radians(dec))
        for centre in sorted({brick_centre(ra + a * widening, dec + b) for a in steps for b in steps}):
            middle = np.ravel(WCS(fits.Header(_brick_grid(centre))).wcs_world2pix(ra, dec, 0))
            start = np.rint(middle).astype(int) - size // 2
            left, bottom = start.clip(0, _BRICK_SIDE).tolist()
            right, top = (start + size).clip(0, _BRICK_SIDE).tolist()
            if left == right or bottom == top:
                continue
            for band in bands:
                maps = self._maps(centre, left, bottom, (top - bottom, right - left), side, band)
                piece = {"BRICK": brick_name(*centre), "BRICK_X0": left, "BRICK_Y0": bottom, "BAND": band}
                for kind, values in zip(("image", "invvar"), maps, strict=True):
                    header = {**cards, "IMAGETYP": kind, **piece, **_brick_grid(centre, left, bottom)}
                    hdus.append(fits.ImageHDU(values, fits.Header(header)))
        return hdus

    def _resampled(self, ra, dec, size, side, bands, cards, *, mask):
        grid = _grid(ra, dec, (size + 1) / 2, (size + 1) / 2)
        cube = np.array([self._draw(grid, (size, size), side, band) for band in bands])
        cube += [NOISE[band] * _noise(f"{ra}{dec}{band}", 0, 0, (size, size)) for band in bands]
        names = {"BANDS": bands, **{f"BAND{index}": band for index, band in enumerate(bands)}}
        header = {**cards, "IMAGETYP": "IMAGE", **names, **grid}
        hdus = [fits.PrimaryHDU(cube.squeeze() * (dec >= NO_EXPOSURES), fits.Header(header))]
        if mask:
            bits = self._maskbits(grid, (size, size), side)
            hdus.append(fits.ImageHDU(bits, fits.Header({**header, "IMAGETYP": "MASKBITS"})))
        return hdus

    def _psf(self, side, bands):
        hdus = []
        for band in bands:
            camera = (31, 0.455) if side == "north" and band in "gr" else (63, PIXEL)
            hdus.append(fits.ImageHDU(sky.psf(SEEING[side][band], *camera), fits.Header({"BAND": band})))
        hdus[0] = fits.PrimaryHDU(hdus[0].data, fits.Header({"BANDS": bands, "BAND": bands[0]}))
        return hdus

    def _viewer(self, request):
        query = request.query
        layer = query.get("layer")
        if layer not in _LAYERS:
            return CRASH if request.kind == "psf" else Reply(200, b"no such layer")
        if "ra" not in query or "dec" not in query:
            return Reply(400, b"Need ra,dec keywords")
        ra = float(query["ra"])
        dec = float(query["dec"])
        side = "north" if "north" in layer else "south"
        size = query.get("size", "256")
        if dec < NO_BRICKS or (side == "north" and dec < 30) or not size.isdecimal():
            return CRASH
        asked = query.get("bands", "?")
        asked = asked if set(asked) <= set(_LAYERS[layer]) else _LAYERS[layer]
        observed = "".join(band for band in asked if band not in self.missing_bands)
        if request.kind == "psf":
            covered = observed and dec >= NO_EXPOSURES
            return fits_reply(self._psf(side, observed)) if covered else Reply(200, b"no CCDs overlapping")
        cards = {"SURVEY": "LegacySurvey", "VERSION": f"{layer.split('-')[1].upper()}-{side}"}
        square = ra, dec, min(int(size), self.largest)
        if "subimage" in query:
            return fits_reply(self._subimage(*square, side, observed, cards))
        return fits_reply(self._resampled(*square, side, asked, cards, mask="maskbits" in query))

    def _file(self, path):
        parts = _FILE.fullmatch(path)
        if parts is None:
            return NOT_FOUND
        side, kind, band = parts.group("side", "kind", "band")
        bands = _LAYERS.get(f"ls-{parts['release']}-{side}", "")
        position = brick_position(parts["brick"])
        centre = position.ra.deg, position.dec.deg
        if not bands or centre[1] < NO_BRICKS or (band and (band not in bands or band in self.missing_bands)):
            return NOT_FOUND
        shape = (self.brick_pixels, self.brick_pixels)
        start = (_BRICK_SIDE - self.brick_pixels) // 2
        grid = _brick_grid(centre, start, start)
        cards = {
            "SURVEY": "DECaLS+MzLS+BASS",
            "BRICKNAM": parts["brick"],
            "IMTYPE": kind or "maskbits",
            **grid,
        }
        if band:
            camera = "DECam" if side == "south" else "Mosaic3" if band == "z" else "90prime"
            cards |= {"FILTERX": band, "INSTRUME": camera}
        if kind is None:
            values = self._maskbits(grid, shape, side)
        elif kind == "psfsize":
            values = np.full(shape, 1.26 * SEEING[side][band], np.float32)
        else:
            values = self._maps(centre, start, start, shape, side, band)[kind == "invvar"]
            cards |= (
                {"BUNIT": "1/nanomaggy^2"} if kind == "invvar" else {"BUNIT": "nanomaggy", "MAGZERO": 22.5}
            )
        return fits_reply([fits.PrimaryHDU(), fits.CompImageHDU(values, fits.Header(cards))])

    def usual_reply(self, request):
        """Answer as if nothing were intercepted."""
        return self._file(request.path) if request.kind == "file" else self._viewer(request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        cutout = "mask" if "maskbits" in query else "image"
        kind = {"/fits-cutout": cutout, "/coadd-psf/": "psf"}.get(url.path, "file")
        request = Request(self.command, kind, url.path, query, self.headers["User-Agent"])
        survey = self.server.survey
        survey.requests.append(request)
        reply = survey.intercept(request) or survey.usual_reply(request)
        self.close_connection = reply.sent is not None or not reply.status
        if reply.status:
            self.send_response(reply.status)
            for key, value in {"Content-Length": len(reply.body), **reply.headers}.items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else reply.body[: reply.sent])

    do_HEAD = do_GET

    def handle(self):
        with contextlib.suppress(ConnectionError):  # A client may be killed at any moment.
            super().handle()

    def log_message(self, *_):
        pass


def main():
    parser = argparse.ArgumentParser(description="Serve a simulated sky on this machine.")
    parser.add_argument("--targets", type=int, default=200, metavar="N", help="how many to simulate")
    parser.add_argument("--output", default="targets.csv", metavar="TABLE", help="where to list them")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--port", type=int, default=0, help="the default is any free one")
    options = parser.parse_args()
    targets, sources = simulated_targets(options.targets, options.seed)
    targets.write(options.output, overwrite=True)
    with SurveyServer(sources, port=options.port) as server, contextlib.suppress(KeyboardInterrupt):
        print(server.url, flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
