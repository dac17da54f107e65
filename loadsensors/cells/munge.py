"""MUNGE credentials, through libmunge. Each covers one request or one answer, and is good once."""

import ctypes
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from loadsensors.errors import Error, Forbidden, Unavailable

SCHEME = "MUNGE "
NOT_RUNNING = "munged does not answer so no job can get cells here; systemctl start munge"
_OPT_SOCKET = 8
#: EMUNGE_SOCKET and EMUNGE_TIMEOUT.
_NO_DAEMON = 6, 7


def sign(method: str, target: str, body: bytes, socket: str | None) -> str:
    """The value of the Authorization header."""
    return SCHEME + encode(_digest(method, target, body), socket)


def verify(header: str, method: str, target: str, body: bytes, socket: str | None) -> int:
    """The caller's uid."""
    if not header.startswith(SCHEME) or not header.isascii():
        raise Forbidden(
            "over TCP, send the header Authorization: MUNGE <credential>, or Bearer <token>"
        )
    return decode(header.removeprefix(SCHEME), _digest(method, target, body), socket)


def is_running(socket: str | None) -> bool:
    try:
        return bool(encode(b"anything", socket))
    except Error:
        return False


def encode(payload: bytes, socket: str | None) -> str:
    credential = ctypes.c_char_p()
    with _context(socket) as (library, context):
        try:
            if library.munge_encode(ctypes.byref(credential), context, payload, len(payload)):
                raise Error(f"MUNGE: {library.munge_ctx_strerror(context).decode()}")
            return (credential.value or b"").decode()
        finally:
            ctypes.CDLL(None).free(credential)


def decode(credential: str, expected: bytes, socket: str | None) -> int:
    """The uid of whoever made the credential for this payload."""
    payload, size, uid = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_uint()
    results = map(ctypes.byref, (payload, size, uid))
    with _context(socket) as (library, context):
        try:
            # The uid is filled in even for a replayed credential.
            if status := library.munge_decode(credential.encode(), context, *results, None):
                kind = Unavailable if status in _NO_DAEMON else Forbidden
                raise kind(f"MUNGE: {library.munge_ctx_strerror(context).decode()}")
            if not payload or ctypes.string_at(payload, size.value) != expected:
                raise Forbidden("the MUNGE credential was made for another request")
            return uid.value
        finally:
            ctypes.CDLL(None).free(payload)


def _digest(method: str, target: str, body: bytes) -> bytes:
    return (
        hashlib.sha256(f"{method} {target}\n".encode(errors="replace") + body).hexdigest().encode()
    )


@contextmanager
def _context(socket: str | None) -> Iterator[tuple[Any, ctypes.c_void_p]]:
    library = _library()
    context = ctypes.c_void_p(library.munge_ctx_create())
    try:
        if socket:
            library.munge_ctx_set(context, _OPT_SOCKET, socket.encode())
        yield library, context
    finally:
        library.munge_ctx_destroy(context)


@cache
def _library() -> Any:
    try:
        library = ctypes.CDLL("libmunge.so.2")
    except OSError:
        raise Error(
            "changing leases over TCP needs MUNGE: install munge and start munged, or use a token"
        ) from None
    library.munge_ctx_create.restype = ctypes.c_void_p
    library.munge_ctx_strerror.restype = ctypes.c_char_p
    return library
