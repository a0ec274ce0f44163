"""All that uses names which Flower does not publish. No other module may.

Import this only after `check_flower_version`. It covers four things: taking Flower's
tasks in our own process, so that no bundle is ever installed or run; reading the Fleet
API's messages, for the listener; keeping Flower's client to its one server; and making
its signature good for one study alone.
"""

import hashlib
import ssl
import threading
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Message, RecordDict
from flwr.cli.build import build_fab_from_files
from flwr.common.constant import (
    SYSTEM_TIME_TOLERANCE,
    TIMESTAMP_HEADER,
    TIMESTAMP_TOLERANCE,
    SubStatus,
)
from flwr.common.serde import context_from_proto, run_from_proto
from flwr.proto import control_pb2, fab_pb2, fleet_pb2, message_pb2, runtime_pb2
from flwr.proto.node_pb2 import Node
from flwr.serverapp import Grid
from flwr.supercore.constant import (
    FLEET_HTTP_PUBLIC_KEY_HEADER,
    FLEET_HTTP_SIGNATURE_HEADER,
    TaskType,
)
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.inflatable import inflatable_protobuf_utils as object_calls
from flwr.supercore.inflatable.inflatable_utils import (
    ObjectPullError,
    ObjectPushError,
    pull_and_inflate_object_from_tree,
)
from flwr.supercore.interceptors import (
    RuntimeTokenHttpInterceptor,
    SuperExecAuthHttpInterceptor,
)
from flwr.supercore.primitives import asymmetric
from flwr.supercore.protobuf.client import ProtobufClient
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
from flwr.supernode.runtime.run_clientapp import push_message
from google.protobuf.message import DecodeError

from . import certificates
from .connections import client_settings
from .programs import FlowerProgram

MEDIA_TYPE = PROTOBUF_MEDIA_TYPE
FLEET_PREFIX = "/v1/fleet/"
SIGNED_HEADERS = (
    FLEET_HTTP_PUBLIC_KEY_HEADER,
    FLEET_HTTP_SIGNATURE_HEADER,
    TIMESTAMP_HEADER,
)
# The seconds by which a node's clock may be ahead of the SuperLink's, and behind it.
MAX_AHEAD = SYSTEM_TIME_TOLERANCE
MAX_BEHIND = TIMESTAMP_TOLERANCE
# What a call to a SuperLink or a SuperNode raises if that has gone, or lost the task.
CALL_ERRORS = (httpx.HTTPError, ObjectPullError, ObjectPushError)
MalformedBodyError = DecodeError

Answer = Callable[[RecordDict, Mapping[str, Any]], RecordDict]

_STUDY_SIGNATURE_HEADER = "flwr-svm-study-signature"
_ACQUIRE_TASK = "/flwr.proto.Runtime/AcquireTask"
_HEARTBEAT_SECONDS = 10
_CALL_SECONDS = 120
_FIRST_BACKOFF_SECONDS = 0.05  # A node offers its task before it has the message.
_MAX_BACKOFF_SECONDS = 1


# Flower's client.


def confine_clients() -> None:
    """Make this process's Flower clients obey `client_settings`.

    As they come, they follow redirects, and use a proxy even for loopback.
    """
    ProtobufClient.__init__ = _init_client  # type: ignore[method-assign]


def sign_for_study(fingerprint: str) -> None:
    """Make this process's SuperNode send the `signed_headers` of one invitation."""

    def intercept(self: NodeAuthHttpInterceptor, context: Any, call_next: Any) -> Any:
        context.request.headers.update(signed_headers(self._private_key, fingerprint))
        return call_next(context)

    NodeAuthHttpInterceptor.intercept = intercept  # type: ignore[method-assign]


def _init_client(
    self: ProtobufClient,
    base_url: str,
    *,
    interceptors: Sequence[Any] = (),
    verify: ssl.SSLContext | bool | str = True,
    timeout: float = _CALL_SECONDS,
    retry_invoker: Any = None,
) -> None:
    if isinstance(verify, bool):
        raise ValueError("A client must be given the certificate of its server.")
    if isinstance(verify, str):
        verify = certificates.trusting(Path(verify).read_text(encoding="ascii"))
    self._base_url = base_url
    self._interceptors = tuple(interceptors)
    self._retry_invoker = retry_invoker
    self._client = httpx.Client(**client_settings(base_url, verify, timeout))


def _connect(kind: Any, program: FlowerProgram, *interceptors: Any) -> Any:
    """Return a client of a program's own port, which tries each call once."""
    confine_clients()
    trust = certificates.trusting(program.authority)
    return kind(f"https://{program.address}", interceptors=interceptors, verify=trust)


# Tasks.


class TaskQueue:
    """Takes the tasks of a SuperLink or a SuperNode, in place of Flower's SuperExec."""

    def __init__(self, program: FlowerProgram) -> None:
        signer = SuperExecAuthHttpInterceptor(
            master_secret=program.secret, protected_methods=[_ACQUIRE_TASK]
        )
        self._program = program
        self._client = _connect(RuntimeHttpClient, program, signer)

    def close(self) -> None:
        """Close the connection."""
        self._client.close()

    def answer_next(self, answer: Answer) -> bool:
        """Reply to a SuperNode's next message, and tell whether it had one.

        Parameters
        ----------
        answer : callable
            `answer(content, run_config) -> content`.

        Returns
        -------
        has_answered : bool
        """
        acquired = self._acquire(TaskType.CLIENT_APP)
        if not acquired.token:
            return False
        with self._running(acquired.token) as (client, task):
            context = context_from_proto(task.context)
            message = _pull_message(client, context.node_id, context.run_id)
            content = answer(message.content, context.run_config)
            push_message(client, Message(content, reply_to=message), context)
            output = runtime_pb2.PushTaskOutputRequest(sub_status=SubStatus.COMPLETED)
            client.PushTaskOutput(output)
        return True

    @contextmanager
    def grid(self, run_id: int) -> Iterator[Grid]:
        """Start a SuperLink's pending run, and yield the grid of its ServerApp."""
        acquired = self._acquire(TaskType.SERVER_APP)
        while acquired.token and acquired.task.run_id != run_id:
            acquired = self._acquire(TaskType.SERVER_APP)  # It was another user's.
        if not acquired.token:
            raise self._program.failure()
        with self._running(acquired.token) as (client, task):
            grid = HttpGrid(token=acquired.token)
            grid._client = client
            grid.set_run(run_from_proto(task.run))
            yield grid

    def _acquire(self, kind: str) -> Any:
        request = runtime_pb2.AcquireTaskRequest(supported_task_types=[kind])
        return self._client.AcquireTask(request)

    @contextmanager
    def _running(self, token: str) -> Iterator[tuple[RuntimeHttpClient, Any]]:
        """Yield a task's client and its input, of which the bundle is never opened."""
        bearer = RuntimeTokenHttpInterceptor(token)
        with closing(_connect(RuntimeHttpClient, self._program, bearer)) as client:
            task = client.PullTaskInput(runtime_pb2.PullTaskInputRequest())
            TaskIdentity.task_id = task.task_id
            TaskIdentity.run_id = task.run.run_id
            TaskIdentity.node_id = task.context.node_id
            is_over = threading.Event()
            threading.Thread(target=_beat, args=[client, is_over], daemon=True).start()
            try:
                yield client, task
            finally:
                is_over.set()


def _beat(client: RuntimeHttpClient, is_over: threading.Event) -> None:
    """Keep a task alive. If that fails, so will the task's next call."""
    while not is_over.wait(_HEARTBEAT_SECONDS):
        # A client that has just closed raises RuntimeError.
        with suppress(httpx.HTTPError, RuntimeError):
            client.SendTaskHeartbeat(runtime_pb2.SendTaskHeartbeatRequest())


def _pull_message(client: RuntimeHttpClient, node_id: int, run_id: int) -> Message:
    pulled = client.PullMessages(runtime_pb2.PullAppMessagesRequest())
    if not pulled.message_object_trees:
        raise ObjectPullError("", "the task has no message")
    tree = pulled.message_object_trees[0]
    node = Node(node_id=node_id)
    message = pull_and_inflate_object_from_tree(
        tree,
        object_calls.make_pull_object_fn_protobuf(client.PullObject, node, run_id),
        object_calls.make_confirm_message_received_fn_protobuf(
            client.ConfirmMessageReceived, node, run_id
        ),
        return_type=Message,
        max_tries_per_object=None,
        initial_backoff=_FIRST_BACKOFF_SECONDS,
        backoff_cap=_MAX_BACKOFF_SECONDS,
    )
    message.metadata.__dict__["_message_id"] = tree.object_id
    return message


# The Control API, which only loopback reaches.


def register_nodes(
    superlink: FlowerProgram, keys: Mapping[str, ec.EllipticCurvePublicKey]
) -> dict[str, int]:
    """Register each site's key, and return the id of its node."""
    node_ids = {}
    with closing(_connect(ControlHttpClient, superlink)) as client:
        for site, key in keys.items():
            request = control_pb2.RegisterNodeRequest(public_key=key_bytes(key))
            node_ids[site] = int(client.RegisterNode(request).node_id)
    return node_ids


def submit_run(superlink: FlowerProgram, files: Mapping[str, bytes]) -> int:
    """Bundle an app's files and submit them; return the run's id."""
    content, _ = build_fab_from_files(files)
    bundle = fab_pb2.Fab(hash_str=hashlib.sha256(content).hexdigest(), content=content)
    with closing(_connect(ControlHttpClient, superlink)) as client:
        return int(client.StartRun(control_pb2.StartRunRequest(fab=bundle)).run_id)


# The Fleet API, as the listener sees it.


def key_bytes(key: ec.EllipticCurvePublicKey) -> bytes:
    """Return a node's public key in the form by which Flower knows it."""
    return asymmetric.public_key_to_bytes(key)


def signed_headers(key: ec.EllipticCurvePrivateKey, fingerprint: str) -> dict[str, str]:
    """Return the headers by which a site says who it is, to one invitation's server.

    Flower's signature covers only the time, so one study's server could show it to
    another's. A second one covers the invitation's fingerprint too.
    """
    timestamp = datetime.now(UTC).isoformat()
    signature = asymmetric.sign_message(key, timestamp.encode())
    for_study = asymmetric.sign_message(key, _study_claim(fingerprint, timestamp))
    return {
        FLEET_HTTP_PUBLIC_KEY_HEADER: b64encode(key_bytes(key.public_key())).decode(),
        FLEET_HTTP_SIGNATURE_HEADER: b64encode(signature).decode(),
        TIMESTAMP_HEADER: timestamp,
        _STUDY_SIGNATURE_HEADER: b64encode(for_study).decode(),
    }


def is_signed_for(
    headers: Mapping[str, str], key: ec.EllipticCurvePublicKey, fingerprint: str
) -> bool:
    """Tell whether `key` has signed a request's time for this invitation."""
    try:
        claim = _study_claim(fingerprint, headers[TIMESTAMP_HEADER])
        signature = b64decode(headers[_STUDY_SIGNATURE_HEADER], validate=True)
    except (KeyError, ValueError):
        return False
    return bool(asymmetric.verify_signature(key, claim, signature))


def _study_claim(fingerprint: str, timestamp: str) -> bytes:
    return f"flwr-svm study {fingerprint} at {timestamp}".encode()


def claimed_key(headers: Mapping[str, str]) -> bytes:
    """Return the key that a request names, or no bytes. It is not yet verified."""
    try:
        return b64decode(headers[FLEET_HTTP_PUBLIC_KEY_HEADER], validate=True)
    except (KeyError, ValueError):
        return b""


def seconds_ahead(
    headers: Mapping[str, str], key: ec.EllipticCurvePublicKey
) -> float | None:
    """Return how far the signer's clock is ahead; None unless `key` has signed."""
    with suppress(KeyError, ValueError, TypeError):
        timestamp = headers[TIMESTAMP_HEADER]
        signature = b64decode(headers[FLEET_HTTP_SIGNATURE_HEADER], validate=True)
        if asymmetric.verify_signature(key, timestamp.encode(), signature):
            signed_at = datetime.fromisoformat(timestamp)
            return (signed_at - datetime.now(UTC)).total_seconds()
    return None


def reply_claim(body: bytes) -> tuple[int, str] | None:
    """Return the node that a pushed message claims to be from, and its request's id.

    None unless the request to push-messages holds just one message.
    """
    request = fleet_pb2.PushMessagesRequest.FromString(body)
    if len(request.messages_list) != 1 or len(request.message_object_trees) != 1:
        return None
    metadata = request.messages_list[0].metadata
    if metadata.message_id != request.message_object_trees[0].object_id:
        return None
    return metadata.src_node_id, metadata.reply_to_message_id


def objects_to_push(response: bytes) -> set[str]:
    """Read from the response to push-messages which objects the SuperLink lacks."""
    return set(fleet_pb2.PushMessagesResponse.FromString(response).objects_to_push)


def pushed_object(body: bytes) -> str:
    """Return the id of the object in a request to push-object."""
    return str(message_pb2.PushObjectRequest.FromString(body).object_id)


def is_stored(response: bytes) -> bool:
    """Read from the response to push-object whether the SuperLink took the object."""
    return bool(message_pb2.PushObjectResponse.FromString(response).stored)


def deactivation(node_id: int) -> bytes:
    """Return the body of a request to deactivate-node."""
    return bytes(fleet_pb2.DeactivateNodeRequest(node_id=node_id).SerializeToString())
