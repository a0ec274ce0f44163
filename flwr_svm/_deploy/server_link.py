"""A site's own question to the server: how the study stands."""

import ssl
from http import HTTPStatus

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import TypeAdapter, ValidationError

from . import certificates
from .connections import client_settings
from .flower_internals import MAX_AHEAD, signed_headers
from .invitation import StudyInvitation
from .status import CLOCK_HEADER, OTHER_STUDY, STATUS_PATH, Status

_CALL_SECONDS = 20
_MAX_BYTES = 2**12
_STATUS = TypeAdapter(Status)


class NoAnswerError(ConnectionError):
    """The server cannot be reached, for now."""


class ServerLink:
    """Asks the server of an invitation, and explains what is wrong with the answer."""

    def __init__(
        self, invitation: StudyInvitation, key: ec.EllipticCurvePrivateKey
    ) -> None:
        url = f"https://{invitation.address}"
        trust = certificates.trusting(invitation.certificate)
        settings = client_settings(url, trust, _CALL_SECONDS)
        self._client = httpx.Client(base_url=url, **settings)
        self._invitation = invitation
        self._key = key

    def close(self) -> None:
        """Close the connection."""
        self._client.close()

    def status(self) -> Status:
        """Return the status. Of the errors, only `NoAnswerError` may pass by itself."""
        address = self._invitation.address
        headers = signed_headers(self._key, self._invitation.fingerprint)
        headers["accept-encoding"] = "identity"
        try:
            with self._client.stream("POST", STATUS_PATH, headers=headers) as response:
                self._check_admitted(response)
                content = next(response.iter_raw(_MAX_BYTES), b"")
            status = _STATUS.validate_json(content)
        except (httpx.HTTPError, ValidationError) as error:
            if _is_about_certificate(error):
                self._invitation.check_not_expired("ask the coordinator for a new one")
                raise ConnectionError(
                    f"The server at {address} does not have the invitation's "
                    "certificate; ask the coordinator for the current invitation, and "
                    "your network's staff whether a proxy opens TLS."
                ) from None
            raise NoAnswerError(
                f"No study answers at {address}; ask the coordinator whether flwr-svm "
                "serve is running at that address and open to this site, then run join "
                "again."
            ) from None
        if status.invitation != self._invitation.fingerprint:
            raise self._other_invitation()
        return status

    def _other_invitation(self) -> ValueError:
        return ValueError(
            f"The server at {self._invitation.address} has another invitation than "
            "this one; ask the coordinator for the current one."
        )

    def _check_admitted(self, response: httpx.Response) -> None:
        offset = response.headers.get(CLOCK_HEADER, "")
        if offset.removeprefix("-").isdecimal():
            direction = "behind" if offset.startswith("-") else "ahead of"
            raise ValueError(
                f"This machine's clock is {offset.removeprefix('-'):.12} s {direction} "
                f"the server's; set the two to within {MAX_AHEAD} s, and run join "
                "again."
            )
        if response.status_code == HTTPStatus.UNAUTHORIZED:
            raise ValueError(
                f"The server at {self._invitation.address} does not know this site's "
                "key; ask the coordinator for the current invitation."
            )
        if response.status_code == OTHER_STUDY:
            raise self._other_invitation()
        response.raise_for_status()


def _is_about_certificate(error: BaseException | None) -> bool:
    while error is not None:
        if isinstance(error, ssl.SSLCertVerificationError):
            return True
        error = error.__cause__ or error.__context__
    return False
