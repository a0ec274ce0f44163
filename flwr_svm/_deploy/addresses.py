"""Hosts and ports."""

import errno
import ipaddress
import re
import socket
from dataclasses import dataclass

LOOPBACK = "127.0.0.1"

_MAX_PORT = 65535
_HOST_AND_PORT = re.compile(
    r"(?:\[(?P<ipv6>[0-9a-f:.]{2,45})\]|(?P<name>[a-z0-9][a-z0-9.-]{0,252}))"
    r":(?P<port>[0-9]{1,5})"
)


@dataclass(frozen=True)
class Address:
    """A host's name or IP address, and a port."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str, name: str) -> "Address":
        """Read HOST:PORT. `name` says in an error where the text is from."""
        match = _HOST_AND_PORT.fullmatch(text.strip().lower())
        if not match or not 0 < int(match["port"]) <= _MAX_PORT:
            raise ValueError(
                f"{name} must be HOST:PORT, such as study.example.org:8443, with a "
                f"port from 1 to {_MAX_PORT}; got {text[:300]!r}."
            )
        return cls(match["ipv6"] or match["name"], int(match["port"]))

    @classmethod
    def free(cls) -> "Address":
        """Return a port on loopback that is free at this moment."""
        with socket.create_server((LOOPBACK, 0)) as probe:
            return cls(LOOPBACK, probe.getsockname()[1])

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}"

    def bind(self) -> socket.socket:
        """Return a socket that listens here, or raise an error with the way out."""
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            return socket.create_server((self.host, self.port), family=family)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                cause = "is in use; stop the program that has it, or choose another"
            elif error.errno == errno.EACCES:
                cause = "needs an administrator; choose one above 1023"
            else:
                raise OSError(
                    f"{self.host} is not an address of this machine; correct it or, if "
                    f"the sites' traffic is forwarded here, add `listen` "
                    f"0.0.0.0:{self.port}."
                ) from None
            raise OSError(f"The port of {self} {cause}.") from None


def ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """Return a host as an IP address, or None if it is a name."""
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    """Tell whether a host is this machine, without looking its name up."""
    address = ip_address(host)
    if address is None:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback
