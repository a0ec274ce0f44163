"""The rules for every HTTP request that `serve` and `join` make."""

import ssl
from typing import Any

import httpx

from .addresses import is_loopback

# A server closes an idle connection after five seconds, and must not be the first to.
_LIMITS = httpx.Limits(keepalive_expiry=2)


def client_settings(url: str, trust: ssl.SSLContext, timeout: float) -> dict[str, Any]:
    """Return the arguments of an HTTP client that talks to one server.

    It follows no redirect. It uses the environment's proxy only for another machine,
    and the proxy then carries TLS that it cannot read.
    """
    return {
        "verify": trust,
        "timeout": timeout,
        "limits": _LIMITS,
        "follow_redirects": False,
        "trust_env": not is_loopback(httpx.URL(url).host),
    }
