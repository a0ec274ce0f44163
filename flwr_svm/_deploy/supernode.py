"""A site's SuperNode, whose messages are answered in this process."""

from . import flower_internals as flower
from .keys import write_key, write_secret
from .launcher import FINGERPRINT_NAME
from .member import Member
from .programs import LOG_NAME, FlowerProgram


class SuperNode:
    """Flower's program, which fetches requests and sends replies but runs no app."""

    def __init__(self, member: Member) -> None:
        self._member = member
        self._program = FlowerProgram("flower-supernode", member.folder.path / LOG_NAME)
        self._tasks = flower.TaskQueue(self._program)

    def start(self) -> None:
        """Start the program, which then connects to the invitation's server."""
        invitation = self._member.invitation
        key_file = self._program.folder / "node.key"
        authority_file = self._program.folder / "server-ca.pem"
        fingerprint_file = self._program.folder / FINGERPRINT_NAME
        write_secret(fingerprint_file, invitation.fingerprint.encode())
        write_key(key_file, self._member.node_key)
        write_secret(authority_file, invitation.certificate.encode())
        self._program.start(
            [
                *("--superlink", str(invitation.address)),
                *("--root-certificates", authority_file),
                *("--auth-supernode-private-key", key_file),
            ]
        )

    def answer_next(self, answer: flower.Answer) -> bool:
        """Answer a request if one has come, and tell whether one had.

        Raises
        ------
        ConnectionError
            If the program has ended, or has lost the request.
        """
        try:
            return self._tasks.answer_next(answer)
        except flower.CALL_ERRORS as error:
            raise self._program.failure() from error

    def stop(self) -> None:
        """End the program."""
        self._tasks.close()
        self._program.stop()
