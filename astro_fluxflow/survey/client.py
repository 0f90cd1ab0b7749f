"""Ask a server for FITS files, one at a time and with patience."""

import io
import logging
import time
from collections.abc import Mapping
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import requests
from astropy.io import fits
from requests.adapters import HTTPAdapter
from urllib3.exceptions import InvalidHeader, ProtocolError, ReadTimeoutError
from urllib3.util import Retry, parse_url

from ..errors import FluxFlowError, NoDataError, UsageError, argument
from ..warning_filters import ignoring

log = logging.getLogger(__name__)

#: The address of the viewer, which serves cutouts and PSFs.
VIEWER = "https://www.legacysurvey.org/viewer"
#: The folder that holds the releases' bricks.
ARCHIVE = "https://portal.nersc.gov/cfs/cosmo/data/legacysurvey"

#: Seconds before the first retry. Each later one waits twice as long.
FIRST_PAUSE = 2.0
#: Seconds to connect, and to wait for a reply. The viewer ends a request itself after 300.
TIMEOUTS = (15.0, 330.0)
# A busy server gets half a minute in all.
_RETRIES = 4
# A 500 mostly means that there are no data, and a lost reply may have cost the server five minutes.
_FEW_RETRIES = 2
# In seconds. A server that asks for a longer wait is down, and the user had better come back.
_LONGEST_PAUSE = 600
# In seconds. A longer wait without a word would look like a hang.
_SILENT_PAUSE = 10
_BUSY = (429, 503)
# What the viewer's proxy says of a request that ran for too long.
_GAVE_UP = (502, 504)
_FITS_START = b"SIMPLE  ="
_LONGEST_QUOTE = 60

Query = Mapping[str, Any]


class ServerError(FluxFlowError, RuntimeError):
    """The server's reply cannot be used."""


class UnavailableError(ServerError):
    """The server is down or busy, so other requests will probably fail too."""


class _CutShortError(ServerError):
    def __init__(self, what: str) -> None:
        super().__init__(f"the {what} was cut short or damaged on its way; try again later.")


class MissingFileError(NoDataError):
    """The server has no such file."""


class _Backoff(Retry):
    """Unlike its base, it pauses before the first retry too, and says that it is waiting."""

    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        if status_code in (HTTPStatus.INTERNAL_SERVER_ERROR, *_GAVE_UP):
            return len(self.history) < _FEW_RETRIES
        return status_code in _BUSY

    def _asked_pause(self, response: Any) -> float:
        try:
            return self.get_retry_after(response) or 0
        except InvalidHeader:
            return 0

    def sleep(self, response: Any = None) -> None:
        pause = FIRST_PAUSE * 2 ** (len(self.history) - 1)
        if response is not None and response.status != HTTPStatus.INTERNAL_SERVER_ERROR:
            pause = max(pause, self._asked_pause(response))
            if pause > _LONGEST_PAUSE:
                raise UnavailableError(
                    f"the server asks for a wait of {pause / 60:.0f} minutes; try again then."
                )
            if pause > _SILENT_PAUSE:
                log.info("the server is busy (status %d); waiting %.0f s", response.status, pause)
        time.sleep(pause)


def _check_status(reply: requests.Response, what: str) -> None:
    status = reply.status_code
    if status == HTTPStatus.OK:
        return
    if status in _BUSY:
        raise UnavailableError(f"the server is busy or down (status {status}); try again later.")
    if status in _GAVE_UP:
        raise ServerError(f"the server gave up on the {what} (status {status}); try again later.")
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        raise UnavailableError(f"the server forbids access (status {status}); check the server.")
    if status == HTTPStatus.INTERNAL_SERVER_ERROR:
        raise NoDataError(
            f"the survey has no {what} here, or the server has a passing fault (status 500); "
            "check the position and the layer, or try again later."
        )
    if status == HTTPStatus.NOT_FOUND:
        raise MissingFileError(f"the server has no {what} at this address (status 404); check the server.")
    raise ServerError(f"the server refused the {what} (status {status}{_quoted(reply)}); check the server.")


def _quoted(reply: requests.Response) -> str:
    """Quote a reply that is a short line of text, and not a web page."""
    text = reply.content.decode("ascii", "replace").strip()
    return f', "{text}"' if 0 < len(text) <= _LONGEST_QUOTE and text.isprintable() else ""


def _check_is_fits(reply: requests.Response, what: str) -> None:
    """Refuse the errors that the viewer sends with status 200."""
    if reply.content.startswith(b"no CCDs"):
        raise NoDataError(f"no exposure covers it, so it has no {what}; check the position and the layer.")
    if reply.content.startswith(b"no such layer"):
        raise ServerError("the server does not have this layer; choose another.")
    if not reply.content.startswith(_FITS_START):
        raise ServerError(
            f"the {what} that the server sent is not a FITS file{_quoted(reply)}; "
            "check the server, or try again later."
        )


def _parsed(content: bytes, what: str) -> fits.HDUList:
    """Open a FITS file, which must end where its last HDU does."""
    try:
        with ignoring():
            hdus = fits.open(io.BytesIO(content), lazy_load_hdus=False)
            last = hdus[-1].fileinfo()
    except Exception as error:  # Astropy raises many kinds for a damaged header.
        raise _CutShortError(what) from error
    if last["datLoc"] + last["datSpan"] != len(content):
        raise _CutShortError(what)
    return hdus


class Client(requests.Session):
    """A connection to the server at ``address``."""

    def __init__(self, address: str) -> None:
        malformed = f"{argument('server')} must be an address like https://host/path."
        try:
            url = parse_url(str(address))
        except ValueError as error:
            raise UsageError(malformed) from error
        if url.scheme not in ("http", "https") or not url.host or url.query:
            raise UsageError(malformed)
        super().__init__()
        self._address = url.url.rstrip("/")
        #: The address without any password, for messages and headers.
        self.name = url._replace(auth=None).url.rstrip("/")
        self.headers["User-Agent"] = f"astro-fluxflow/{version('astro-fluxflow')}"
        # A compressed reply's length would not be the file's.
        self.headers["Accept-Encoding"] = "identity"
        retries = _Backoff(_RETRIES, connect=_FEW_RETRIES, read=_FEW_RETRIES, other=0, raise_on_status=False)
        for scheme in ("http://", "https://"):
            self.mount(scheme, HTTPAdapter(max_retries=retries))

    def _explained(self, error: requests.RequestException, what: str) -> ServerError:
        if isinstance(error, requests.exceptions.ChunkedEncodingError):
            return _CutShortError(what)
        if isinstance(error, requests.exceptions.SSLError):
            return UnavailableError(
                f"no secure connection to {self.name} could be made; "
                "check the address, or name your network's certificates in REQUESTS_CA_BUNDLE."
            )
        cause = getattr(error.__context__, "reason", error.__context__)
        if isinstance(cause, ProtocolError | ReadTimeoutError):
            return ServerError(f"the server took the request but never sent the {what}; try again later.")
        return UnavailableError(
            f"{self.name} does not answer; check the address and your network, or try again later."
        )

    def _ask(self, method: str, path: str, query: Query | None, what: str) -> requests.Response:
        try:
            reply = self.request(method, f"{self._address}/{path}", params=query, timeout=TIMEOUTS)
        except requests.RequestException as error:
            raise self._explained(error, what) from error
        _check_status(reply, what)
        return reply

    def length(self, path: str, what: str) -> int | None:
        """Return a file's length in bytes without fetching it, if the server gives it."""
        stated = self._ask("HEAD", path, None, what).headers.get("Content-Length", "")
        return int(stated) if stated.isdecimal() else None

    def _fetch_once(self, path: str, what: str, query: Query | None) -> tuple[bytes, fits.HDUList]:
        reply = self._ask("GET", path, query, what)
        _check_is_fits(reply, what)
        return reply.content, _parsed(reply.content, what)

    def fetch(self, path: str, what: str, query: Query | None = None) -> tuple[bytes, fits.HDUList]:
        """Return the bytes and the HDUs of a whole FITS file. ``what`` names it in errors."""
        try:
            return self._fetch_once(path, what, query)
        except _CutShortError:  # The library retries only until a reply starts to arrive.
            time.sleep(FIRST_PAUSE)
            return self._fetch_once(path, what, query)
