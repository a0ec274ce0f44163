"""The public port against its callers, and a real `join` against its server."""

import copy
import json
import socket
import ssl
import threading
from base64 import b64encode
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.proto import fleet_pb2, message_pb2
from flwr.supercore.primitives.asymmetric import sign_message
from flwr.superlink.routers.control.router import router as control_router
from helpers import command_line
from studies import (
    BUDGET,
    PATIENCE,
    Trap,
    descendants,
    invite,
    join_arguments,
    local_study,
    output_of,
    use_proxy,
    wait_until,
)

from flwr_svm._deploy import certificates, hub, listener
from flwr_svm._deploy import flower_internals as flower
from flwr_svm._deploy.keys import node_key
from flwr_svm._deploy.server_link import NoAnswerError, ServerLink
from flwr_svm._deploy.status import STATUS_PATH, Stage, Status
from flwr_svm._federation.handshake import Invitation
from flwr_svm._federation.request import Header, encode_request
from flwr_svm._privacy.accounting import affordable_cost
from flwr_svm._protocol.message import RefusalError, pack
from flwr_svm._secagg.identity import read_key
from flwr_svm._secagg.keys import KeyList, SignedKey

pytestmark = pytest.mark.deployment
SITES_API = {
    *("activate-node", "send-node-heartbeat", "pull-messages", "push-messages"),
    *("get-run", "get-fab", "pull-object", "push-object", "confirm-message-received"),
}


@contextmanager
def serving(study, invitation):
    with study.address.bind() as port:
        tls_file = study.folder / certificates.TLS_NAME
        with hub.open_hub(invitation, port, tls_file, log=print) as opened:
            yield opened


class Port:
    """A running server, and calls to its public port in the name of any key."""

    def __init__(self, study, invitation, opened, client):
        self.study = study
        self.invitation = invitation
        self.hub = opened
        self.client = client

    def key(self, site):
        return node_key(read_key(self.study.key_file(site)))

    def signed(self, key):
        return flower.signed_headers(key, self.invitation.fingerprint)

    def post(self, path, key, request=None):
        headers = {"content-type": flower.MEDIA_TYPE} | self.signed(key)
        body = request.SerializeToString() if request else b""
        return self.client.post(path, content=body, headers=headers)

    def fleet(self, name, site, request):
        return self.post(f"/v1/fleet/{name}", self.key(site), request)

    def activate(self, site):
        request = activation(self.key(site))
        response = self.fleet("activate-node", site, request).raise_for_status()
        return fleet_pb2.ActivateNodeResponse.FromString(response.content).node_id

    def poll(self, site, node_id):
        """Return the metadata of the site's next request."""
        request = fleet_pb2.PullMessagesRequest(node={"node_id": node_id})
        while True:
            response = self.fleet("pull-messages", site, request).raise_for_status()
            pulled = fleet_pb2.PullMessagesResponse.FromString(response.content)
            if pulled.messages_list:
                return pulled.messages_list[0].metadata

    def first_line_of_answer(self, head):
        """Send a request's head and none of its body."""
        trust = certificates.trusting(self.invitation.certificate)
        address = self.study.address
        with (
            socket.create_connection((address.host, address.port), PATIENCE) as plain,
            trust.wrap_socket(plain, server_hostname=address.host) as connection,
        ):
            connection.sendall(head.encode())
            return connection.recv(200).decode().splitlines()[0]


def activation(key):
    public_key = flower.key_bytes(key.public_key())
    return fleet_pb2.ActivateNodeRequest(public_key=public_key, heartbeat_interval=30)


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    study = local_study(tmp_path_factory.mktemp("port"))
    invitation = invite(study, method="exact")
    trust = certificates.trusting(invitation.certificate)
    url = f"https://{study.address}"
    with (
        serving(study, invitation) as opened,
        httpx.Client(
            base_url=url, verify=trust, trust_env=False, timeout=PATIENCE
        ) as client,
    ):
        yield Port(study, invitation, opened, client)


def test_not_even_a_listed_site_reaches_more_than_the_sites_api(port):
    superlink = port.hub._superlink
    trust = certificates.trusting(superlink.authority)
    url = f"https://{superlink.address}/openapi.json"
    offered = set(
        httpx.get(url, verify=trust, trust_env=False, timeout=PATIENCE).json()["paths"]
    )
    offered |= {route.path for route in control_router.routes}
    for name in ("start-run", "list-runs", "stop-run", "register-node", "acquire-task"):
        assert any(path.endswith(name) for path in offered)
    closed = offered - {f"/v1/fleet/{name}" for name in SITES_API}
    closed |= {"/docs", "/openapi.json", "/v1/fleet/get-run/"}
    closed |= {"/v1/fleet/%2e%2e/control/list-runs", "/v1/fleet/get-run%2f..%2f"}
    for path in sorted(closed):
        assert port.post(path, port.key("a")).status_code == 404, path
        assert port.client.get(path).status_code == 404, path


def test_other_users_of_the_machine_cannot_take_a_task(port):
    stranger = flower.TaskQueue(replace_secret(port.hub._superlink))
    with pytest.raises(httpx.HTTPStatusError, match="401"):
        stranger.answer_next(lambda content, run_config: content)
    stranger.close()


def replace_secret(program):
    forged = copy.copy(program)
    forged.secret = b"a guess"
    return forged


def test_an_unlisted_key_or_a_false_signature_is_refused(port):
    stranger = ec.generate_private_key(ec.SECP384R1())
    for path in (STATUS_PATH, *(f"/v1/fleet/{name}" for name in SITES_API)):
        assert port.post(path, stranger).status_code == 401
        assert port.client.post(path).status_code == 401
    path = "/v1/fleet/activate-node"
    assert port.post(path, stranger, activation(stranger)).status_code == 401
    assert port.post(path, port.key("a"), activation(port.key("b"))).status_code == 401
    claim = port.signed(port.key("a"))
    claim["flwr-signature"] = port.signed(stranger)["flwr-signature"]
    assert port.client.post(STATUS_PATH, headers=claim).status_code == 401


def test_headers_that_were_signed_for_another_study_are_refused(port):
    ours = port.signed(port.key("a"))
    theirs = flower.signed_headers(port.key("a"), "another")
    bare = {name: theirs[name] for name in flower.SIGNED_HEADERS}
    assert port.client.post(STATUS_PATH, headers=ours).status_code == 200
    for path in (STATUS_PATH, *(f"/v1/fleet/{name}" for name in SITES_API)):
        for headers in (theirs, bare, ours | bare):
            assert port.client.post(path, headers=headers).status_code == 409


def test_a_clock_that_is_off_is_named(port, monkeypatch):
    key = port.key("a")
    timestamp = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    signature = b64encode(sign_message(key, timestamp.encode())).decode()
    headers = port.signed(key)
    headers |= {"flwr-timestamp": timestamp, "flwr-signature": signature}
    monkeypatch.setattr(
        "flwr_svm._deploy.server_link.signed_headers", lambda *_: headers
    )
    with (
        closing(ServerLink(port.invitation, key)) as link,
        pytest.raises(ValueError, match=r"clock is 3\d\d\d s ahead of the server's"),
    ):
        link.status()


@pytest.mark.parametrize(
    ("call", "framing", "status"),
    [
        ("push-object", f"content-length: {listener.MAX_OBJECT_BYTES + 1}", "413"),
        ("push-messages", f"content-length: {listener.MAX_BODY_BYTES + 1}", "413"),
        ("push-object", "transfer-encoding: chunked", "411"),
    ],
)
def test_an_oversized_request_is_refused_before_its_body(port, call, framing, status):
    lines = [f"POST /v1/fleet/{call} HTTP/1.1", "host: study", framing]
    lines += [f"{k}: {v}" for k, v in port.signed(port.key("a")).items()]
    assert status in port.first_line_of_answer("\r\n".join([*lines, "", ""]))


def test_a_stranger_is_refused_before_its_body(port):
    head = "POST /v1/fleet/push-object HTTP/1.1\r\nhost: x\r\ncontent-length: 9\r\n\r\n"
    assert "401" in port.first_line_of_answer(head)


def test_no_site_can_reply_in_anothers_name(port, monkeypatch):
    nodes = {site: port.activate(site) for site in "ab"}
    port.hub._push({site: pack({}) for site in nodes}, PATIENCE)
    asked = {site: port.poll(site, node) for site, node in nodes.items()}

    def push(caller, sender, answered, object_id="f" * 64):
        metadata = {
            "run_id": asked["a"].run_id,
            "message_id": object_id,
            "src_node_id": nodes[sender],
            "dst_node_id": asked["a"].src_node_id,
            "reply_to_message_id": asked[answered].message_id if answered else "",
            "message_type": asked["a"].message_type,
            "created_at": asked["a"].created_at,
            "ttl": 2 * PATIENCE,
        }
        request = fleet_pb2.PushMessagesRequest(
            node={"node_id": nodes[caller]},
            messages_list=[{"metadata": metadata, "content": {}}],
            message_object_trees=[{"object_id": object_id}],
        )
        return port.fleet("push-messages", "a", request)

    assert push("a", "b", "b").status_code == 403
    assert push("b", "b", "b").status_code == 403
    assert push("a", "a", "b").status_code == 403
    assert push("a", "b", "a").status_code == 403
    assert push("a", "a", None).status_code == 403  # It would be a request to others.
    poll = fleet_pb2.PullMessagesRequest(node={"node_id": nodes["b"]})
    assert port.hub._seats["b"].turn.missing is None

    # Its own reply passes, but no object besides, and none past a reply's limit.
    accepted = push("a", "a", "a").raise_for_status()
    session = fleet_pb2.PushMessagesResponse.FromString(accepted.content).session_id
    part = message_pb2.PushObjectRequest(
        node={"node_id": nodes["a"]},
        run_id=asked["a"].run_id,
        session_id=session,
        object_id="e" * 64,
        object_content=bytes(2000),
    )
    assert port.fleet("push-object", "a", part).status_code == 403
    part.object_id = "f" * 64
    monkeypatch.setattr(listener, "MAX_REPLY_BYTES", 1000 - listener.MAX_OBJECT_BYTES)
    assert port.fleet("push-object", "a", part).status_code == 413

    port.hub._push({"a": pack({})}, PATIENCE)  # so that its poll is not held
    assert port.fleet("pull-messages", "a", poll).status_code == 401


def test_a_site_runs_no_code_of_the_bundle_and_keeps_to_its_invitation(
    tmp_path, monkeypatch
):
    marker = tmp_path / "it-ran"
    code = f"open({str(marker)!r}, 'w').close()\n".encode()
    study = local_study(tmp_path, BUDGET)
    invitation = invite(study, is_masked=True)
    files = hub.bundle_for(invitation)
    project = files["pyproject.toml"].replace(b"flwr_svm._app.client_app", b"shipped")
    files["pyproject.toml"] = project
    for name in ("shipped", "sitecustomize", "flwr_svm/__init__", "numpy"):
        files[f"{name}.py"] = code
    monkeypatch.setattr(hub, "bundle_for", lambda invitation: files)
    # Nor may a file in its working directory stand in for a module.
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flwr.py").write_bytes(code)

    agreed = Header("private", "set-up", holds_out=True, run=invitation.fingerprint)
    cost = affordable_cost(BUDGET.epsilon, BUDGET.delta)
    greeting = Invitation(masks_run="run", cost=cost, names=list("pqrs"))

    def ask(header, query):
        request = pack(encode_request(header, query))
        (reply,) = opened.exchange({"a": request}, PATIENCE)
        return reply.open()

    with study, serving(study, invitation) as opened:
        site = study.join("a", "--max-epsilon", "50")
        wait_until(lambda: "a" not in opened.wait_for_sites(0))
        own_key = SignedKey.parse(str(ask(agreed, greeting)["key"]))
        assert own_key.site == "a"
        assert len(descendants(site)) == 1  # its SuperNode, which has started nothing
        peers = tuple(replace(own_key, site=name) for name in "abd")
        other_label = replace(invitation.study, label="p").about_tables()
        for header, query, reason in [
            (replace(agreed, method="exact"), greeting, "method is 'exact', but the"),
            (replace(agreed, study=other_label), greeting, "label is 'p', but the"),
            (replace(agreed, masks=KeyList("run", peers, 1)), greeting, "roster is"),
            (agreed, replace(greeting, cost=2 * cost), "more than the epsilon=8"),
            (agreed, replace(greeting, masks_run=""), "sends only masked sums"),
        ]:
            with pytest.raises(RefusalError, match=reason):
                ask(header, query)
        opened.announce(Stage.STOPPED)
        assert site.wait(PATIENCE) == 1
    assert not marker.exists()
    assert "This site has refused the server" in output_of(study, "a")


@contextmanager
def redirecting_server(study, invitation, target):
    """Answer a site's question about the study, and redirect all its other calls."""
    redirected = []
    status = json.dumps(asdict(Status(invitation.fingerprint, "session"))).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            is_status = self.path == STATUS_PATH
            self.send_response(200 if is_status else 307)
            self.send_header("location", target)
            self.send_header("content-length", str(len(status)))
            self.end_headers()
            self.wfile.write(status)
            if not is_status:
                redirected.append(self.path)

        def log_message(self, *arguments):
            """Keep the test's output clean."""

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(study.folder / certificates.TLS_NAME)
    with ThreadingHTTPServer(("127.0.0.1", study.address.port), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield redirected
        finally:
            server.shutdown()


def test_a_site_follows_no_redirect(tmp_path):
    study = local_study(tmp_path, sites=["a"])
    invitation = invite(study, method="sums")
    with (
        Trap() as elsewhere,
        redirecting_server(study, invitation, elsewhere.url) as redirected,
        study,
    ):
        study.join("a")
        wait_until(lambda: len(redirected) >= 2)  # So the first has had its effect.
    assert elsewhere.heard == []


def test_a_server_with_another_certificate_or_invitation_is_named(
    port, tmp_path, capsys
):
    other_authority = certificates.issue("127.0.0.1").authority
    other_options = port.invitation.options | {"C": 2.0}
    for index, (change, error) in enumerate(
        [
            ({"certificate": other_authority}, "does not have the invitation's cert"),
            ({"options": other_options}, "has another invitation than this one"),
        ]
    ):
        invitation = replace(port.invitation, **change)
        invitation.save(tmp_path / "invitation.toml")
        arguments = join_arguments(port.study, "c")
        arguments[1] = str(tmp_path / "invitation.toml")
        arguments[-1] = str(tmp_path / f"out-{index}")
        consent = "--allow-raw-rows", "--accept", invitation.fingerprint
        assert command_line([*arguments, *consent]) == 1
        assert error in capsys.readouterr().err


def test_another_machine_is_reached_through_the_proxy(port, monkeypatch):
    monkeypatch.setattr("flwr_svm._deploy.connections.is_loopback", lambda host: False)
    with Trap() as proxy:
        use_proxy(monkeypatch, proxy.url)
        link = ServerLink(port.invitation, port.key("a"))
        with closing(link), pytest.raises(NoAnswerError):
            link.status()
    assert proxy.heard[0].startswith(f"CONNECT {port.study.address}".encode())
