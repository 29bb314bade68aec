"""The review's web server: who may ask, and what each address answers."""

import os
import secrets
import socket
from collections.abc import Iterable
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
import numpy as np
from werkzeug.exceptions import BadRequest, Forbidden, HTTPException, NotFound
from werkzeug.routing import Map, Rule
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server
from werkzeug.wrappers import Request, Response

from voxmill._audit.page import filled_frame
from voxmill._base.errors import UsageError, VoxmillError
from voxmill._base.progress import StoppedError
from voxmill._formats.decision_lists import CHECK_NAMES, Decision
from voxmill._review.queries import Query
from voxmill._review.state import ReviewState

HOST = "127.0.0.1"
_OWN_NAMES = (HOST, "localhost", "::1")  # on any port, since a forwarded one has another number
_LARGEST_REQUEST = 2**20  # bytes
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # the page has the rest
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_ROUTES = Map(
    [
        Rule("/", endpoint="frame", methods=["GET"]),
        *(
            Rule(f"/{name}", endpoint=name, methods=["GET"])
            for name in ("overview", "speakers", "status")
        ),
        *(Rule(f"/{name}", endpoint=name, methods=["POST"]) for name in ("page", "rows")),
        *(
            Rule(f"/{name}/<int:row>", endpoint=name, methods=["GET"])
            for name in ("details", "audio")
        ),
        Rule("/decision/<int:row>", endpoint="decision", methods=["POST"]),
    ],
    merge_slashes=False,
)

_Row = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]
_Rows = Annotated[list[_Row], msgspec.Meta(max_length=1000)]


class _PageWanted(msgspec.Struct):
    query: Query
    count: Annotated[int, msgspec.Meta(ge=1, le=1000)]
    start: _Row | Literal["undecided"] | None = None
    before: _Row | None = None
    after: _Row | None = None


class _Decided(msgspec.Struct):
    decision: Literal["keep", "reject", "flagged"]
    text: str = ""
    findings: str = ""


class _Change(msgspec.Struct):
    expected: _Decided | None
    decision: _Decided | None


class _Request(Request):
    max_content_length = _LARGEST_REQUEST


class Application:
    """The answers to the page's requests. Audio is asked for by row, and never by path."""

    def __init__(self, state: ReviewState) -> None:
        self._state = state
        self.token = secrets.token_urlsafe(24)

    def __call__(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        request = _Request(environ)
        try:
            self._admit(request)
            self._state.check_running()  # a browser connects ahead of need, and that outlives us
            name, values = _ROUTES.bind(HOST).match(request.path, request.method)
            if values.get("row", -1) >= self._state.count:
                raise NotFound("There is no such row.")
            answer = getattr(self, f"_{name}")(request, **values)
            is_json = not isinstance(answer, Response)
            response = (
                Response(msgspec.json.encode(answer), mimetype="application/json")
                if is_json
                else answer
            )
        except HTTPException as error:
            response = Response(error.description, error.code, mimetype="text/plain")
        except StoppedError:
            response = Response("The review has stopped.", 410, mimetype="text/plain")
        except (msgspec.DecodeError, UnicodeError, UsageError) as error:
            response = Response(str(error), 400, mimetype="text/plain")
        except (VoxmillError, OSError) as error:
            said = f"Not saved: {error}" if request.path.startswith("/decision") else str(error)
            response = Response(said, 500, mimetype="text/plain")
        response.headers.update(_HEADERS)
        return response(environ, start_response)

    def _admit(self, request: Request) -> None:
        """Refuse other sites, even under a name that leads here, and anyone with no token."""
        host = request.headers.get("Host", "")
        try:
            is_own = urlsplit(f"//{host}").hostname in _OWN_NAMES and "@" not in host
        except ValueError:
            is_own = False
        if not is_own:
            raise Forbidden("Open the review as localhost or 127.0.0.1, through ssh -L if need be.")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise Forbidden("Another site may not use the review.")
        if not secrets.compare_digest(request.args.get("token", "").encode(), self.token.encode()):
            raise Forbidden("Open the whole address that `voxmill review` printed, with its token.")

    def _frame(self, request: Request) -> Response:
        return Response(filled_frame(self._state.overview["title"]), mimetype="text/html")

    def _overview(self, request: Request) -> Any:
        return self._state.overview

    def _speakers(self, request: Request) -> Any:
        return self._state.speakers()

    def _status(self, request: Request) -> Any:
        return self._state.status()

    def _page(self, request: Request) -> Any:
        wanted = msgspec.json.decode(request.get_data(), type=_PageWanted)
        return self._state.page(**msgspec.structs.asdict(wanted))

    def _rows(self, request: Request) -> Any:
        rows = np.array(msgspec.json.decode(request.get_data(), type=_Rows), np.int64)
        return self._state.columns(rows[rows < self._state.count])

    def _details(self, request: Request, row: int) -> Any:
        return self._state.details(row)

    def _audio(self, request: Request, row: int) -> Response:
        if (sound := self._state.sound(row)) is None:
            raise NotFound("The store holds no audio, and its corpus's cannot be read.")
        response = Response(sound, mimetype="audio/wav")
        return response.make_conditional(request, accept_ranges=True, complete_length=len(sound))

    def _decision(self, request: Request, row: int) -> Any:
        change = msgspec.json.decode(request.get_data(), type=_Change)
        expected, new = (
            Decision(each.decision, each.text, each.findings) if each else None
            for each in (change.expected, change.decision)
        )
        if new and "\0" in "".join(new):
            raise BadRequest("A text cannot hold a zero byte.")
        if new and not CHECK_NAMES.issuperset(new.findings.split()):
            raise BadRequest("The findings must be names of checks.")
        return self._state.decide(row, expected, new)


class _QuietHandler(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: Any) -> None:
        """Log nothing, since each address holds the token."""


def listen(port: int) -> socket.socket:
    """Take a port on loopback, or with 0 any free one."""
    if not isinstance(port, int) or not 0 <= port < 2**16:
        raise UsageError(f"port is {port!r}, but must be from 1 to 65535. Leave it out for any.")
    try:
        return socket.create_server((HOST, port), backlog=128)
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise UsageError(f"Port {port} cannot be used ({why}). Choose another, or none.") from None


def server_on(listener: socket.socket, application: Application) -> BaseWSGIServer:
    port, descriptor = listener.getsockname()[1], listener.fileno()
    return make_server(
        HOST, port, application, threaded=True, request_handler=_QuietHandler, fd=descriptor
    )
