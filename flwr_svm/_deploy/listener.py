"""The server's public port, which passes the roster's calls on to the SuperLink.

A SuperLink takes runs and keys from anyone, on the port that SuperNodes use, and does
not check that a reply is from the node that pushes it. So it stays on loopback.
"""

import asyncio
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import asdict
from http import HTTPStatus
from pathlib import Path

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from .._server.envelope import MAX_REPLY_BYTES
from . import certificates
from . import flower_internals as flower
from .connections import client_settings
from .programs import FlowerProgram
from .seats import Seat
from .status import CLOCK_HEADER, OTHER_STUDY, STATUS_PATH, Status

MAX_BODY_BYTES = 2**20
MAX_OBJECT_BYTES = 2**24  # Flower cuts an array into objects of 5 MiB.
MAX_CALLS = 16  # of one site at a time; a SuperNode makes four

_HOLD_SECONDS = 20  # A SuperNode gives up on a call after 30.
_POLL_SECONDS = 0.02
_BODY_SECONDS = 600
_CALL_SECONDS = 120
_STOP_SECONDS = 2
_CLOSE = {"connection": "close"}  # so that a refused body is not read

_Handler = Callable[[Seat, Request, bytes], Awaitable[Response]]


class Listener:
    """Serves the sites' API from a thread of its own.

    Parameters
    ----------
    seats : iterable of Seat
    status : Status
        What a site is told if it asks. The owner keeps it up to date.
    superlink : FlowerProgram
    tls_file : Path
        The server's certificate and key.
    """

    def __init__(
        self,
        seats: Iterable[Seat],
        status: Status,
        superlink: FlowerProgram,
        tls_file: Path,
    ) -> None:
        url = f"https://{superlink.address}"
        trust = certificates.trusting(superlink.authority)
        settings = client_settings(url, trust, _CALL_SECONDS)
        self._superlink = httpx.AsyncClient(base_url=url, **settings)
        self._seats = {flower.key_bytes(seat.key): seat for seat in seats}
        self._status = status
        app = Starlette(routes=self._routes())
        app.router.redirect_slashes = False
        config = uvicorn.Config(
            app,
            http="h11",  # It limits the size of the headers.
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="critical",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ssl_certfile=tls_file,
            timeout_graceful_shutdown=_STOP_SECONDS,
        )
        config.load()  # A damaged `tls_file` should fail here, and not in the thread.
        self._server = uvicorn.Server(config)
        self._thread: threading.Thread | None = None

    def start(self, port: socket.socket) -> None:
        """Begin to answer on a socket that is listening."""
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._serve(port)), daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        """Close the port."""
        self._server.should_exit = True
        if self._thread:
            self._thread.join(2 * _STOP_SECONDS)

    async def _serve(self, port: socket.socket) -> None:
        async with self._superlink:
            await self._server.serve([port])

    def _routes(self) -> list[Route]:
        calls: dict[str, _Handler] = {
            "activate-node": self._activate,
            "send-node-heartbeat": self._pass_on,
            "pull-messages": self._hold_poll,
            "get-run": self._pass_on,
            "get-fab": self._pass_on,
            "pull-object": self._pass_on,
            "confirm-message-received": self._pass_on,
            "push-messages": self._take_reply,
        }
        routes = [
            self._route(flower.FLEET_PREFIX + name, handler, MAX_BODY_BYTES)
            for name, handler in calls.items()
        ]
        path = flower.FLEET_PREFIX + "push-object"
        routes.append(self._route(path, self._take_object, MAX_OBJECT_BYTES))
        routes.append(self._route(STATUS_PATH, self._tell_status, 0))
        return routes

    def _route(self, path: str, handler: _Handler, max_bytes: int) -> Route:
        """Guard a handler. No body is read before its size and sender are known."""

        async def endpoint(request: Request) -> Response:
            _check_size(request, max_bytes)
            seat = self._authenticate(request)
            if seat.n_calls >= MAX_CALLS:
                raise _refusal(HTTPStatus.SERVICE_UNAVAILABLE)
            seat.n_calls += 1
            try:
                body = await asyncio.wait_for(request.body(), _BODY_SECONDS)
                return await handler(seat, request, body)
            except (flower.MalformedBodyError, ClientDisconnect, TimeoutError):
                raise _refusal(HTTPStatus.BAD_REQUEST) from None
            except httpx.HTTPError:
                raise _refusal(HTTPStatus.BAD_GATEWAY) from None
            finally:
                seat.n_calls -= 1

        return Route(path, endpoint, methods=["POST"])

    def _authenticate(self, request: Request) -> Seat:
        seat = self._seats.get(flower.claimed_key(request.headers))
        if seat is None:
            raise _refusal(HTTPStatus.UNAUTHORIZED)
        ahead = flower.seconds_ahead(request.headers, seat.key)
        if ahead is None:
            raise _refusal(HTTPStatus.UNAUTHORIZED)
        if not -flower.MAX_BEHIND < ahead < flower.MAX_AHEAD:
            headers = _CLOSE | {CLOCK_HEADER: str(round(ahead))}
            raise HTTPException(HTTPStatus.UNAUTHORIZED, headers=headers)
        if not flower.is_signed_for(request.headers, seat.key, self._status.invitation):
            raise _refusal(OTHER_STUDY)
        return seat

    async def _tell_status(self, seat: Seat, request: Request, body: bytes) -> Response:
        status = asdict(self._status)
        seat.stage_told = status["stage"]
        return JSONResponse(status)

    async def _pass_on(self, seat: Seat, request: Request, body: bytes) -> Response:
        return await self._call(request.scope["path"], request, body)

    async def _activate(self, seat: Seat, request: Request, body: bytes) -> Response:
        """Let a node in at once, though the SuperLink takes a killed one for alive."""
        if seat.n_joins:
            path = flower.FLEET_PREFIX + "deactivate-node"
            await self._call(path, request, flower.deactivation(seat.node_id))
        response = await self._pass_on(seat, request, body)
        if response.status_code == HTTPStatus.OK:
            seat.n_joins += 1
            seat.n_polls += 1
        return response

    async def _hold_poll(self, seat: Seat, request: Request, body: bytes) -> Response:
        """Answer once there is a request, since a node that gets none sleeps 3 s."""
        if not seat.n_joins:  # It is a node of the server's last start.
            raise _refusal(HTTPStatus.UNAUTHORIZED)
        seat.n_polls += 1
        number = seat.n_polls
        turn = seat.turn
        if turn and turn.is_delivered and not turn.is_answered:
            turn.is_lost = True
        deadline = time.monotonic() + _HOLD_SECONDS
        while number == seat.n_polls and time.monotonic() < deadline:
            turn = seat.turn
            if turn and not turn.is_delivered:
                turn.is_delivered = True
                response = await self._pass_on(seat, request, body)
                turn.is_delivered = response.status_code == HTTPStatus.OK
                return response
            if self._server.should_exit:
                break
            await asyncio.sleep(_POLL_SECONDS)
        return Response(media_type=flower.MEDIA_TYPE)  # No bytes are no messages.

    async def _take_reply(self, seat: Seat, request: Request, body: bytes) -> Response:
        """Pass on only the site's own reply, to the request that it was given."""
        turn = seat.turn
        if turn is None or turn.is_answered:
            raise _refusal(HTTPStatus.FORBIDDEN)
        if flower.reply_claim(body) != (seat.node_id, turn.request_id):
            raise _refusal(HTTPStatus.FORBIDDEN)
        response = await self._pass_on(seat, request, body)
        if response.status_code == HTTPStatus.OK:
            turn.missing = flower.objects_to_push(bytes(response.body))
        return response

    async def _take_object(self, seat: Seat, request: Request, body: bytes) -> Response:
        """Pass on only a part of that reply, and no more than a reply may have."""
        turn = seat.turn
        object_id = flower.pushed_object(body)
        if turn is None or turn.missing is None or object_id not in turn.missing:
            raise _refusal(HTTPStatus.FORBIDDEN)
        turn.n_bytes += len(body)
        if turn.n_bytes > MAX_REPLY_BYTES + MAX_OBJECT_BYTES:
            raise _refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        response = await self._pass_on(seat, request, body)
        is_accepted = response.status_code == HTTPStatus.OK
        if is_accepted and flower.is_stored(bytes(response.body)):
            turn.missing.discard(object_id)
        return response

    async def _call(self, path: str, request: Request, body: bytes) -> Response:
        """Call the SuperLink in the name of the node that has signed `request`."""
        headers = {name: request.headers[name] for name in flower.SIGNED_HEADERS}
        headers |= {"content-type": flower.MEDIA_TYPE, "accept": flower.MEDIA_TYPE}
        response = await self._superlink.post(path, content=body, headers=headers)
        media_type = response.headers.get("content-type")
        return Response(response.content, response.status_code, media_type=media_type)


def _check_size(request: Request, max_bytes: int) -> None:
    length = request.headers.get("content-length", "")
    if "transfer-encoding" in request.headers or not length.isdecimal():
        raise _refusal(HTTPStatus.LENGTH_REQUIRED)
    if int(length) > max_bytes:
        raise _refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


def _refusal(status: HTTPStatus) -> HTTPException:
    return HTTPException(status, headers=_CLOSE)
