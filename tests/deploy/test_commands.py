"""What `keygen`, `serve` and `join` decide before any server or node is started."""

import ast
import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tomllib
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from helpers import FORMATS, ROOT, command_line
from studies import BUDGET, PLAIN, Trap, invite, join_arguments, local_study

from flwr_svm import __version__, load_model
from flwr_svm._cli.join import _site_log_on_terminal
from flwr_svm._config.study import Study
from flwr_svm._deploy import certificates, programs
from flwr_svm._deploy.addresses import Address, is_loopback
from flwr_svm._deploy.allowance import Allowance
from flwr_svm._deploy.attendance import Attendance
from flwr_svm._deploy.invitation import StudyInvitation
from flwr_svm._deploy.keys import node_keys, site_of
from flwr_svm._deploy.member import sole_use
from flwr_svm._deploy.proposal import Proposal
from flwr_svm._deploy.server_folder import ServerFolder
from flwr_svm._federation.handshake import Invitation
from flwr_svm._federation.request import Header, encode_request
from flwr_svm._privacy.accounting import affordable_cost
from flwr_svm._privacy.ledger import Ledger
from flwr_svm._protocol.message import RefusalError, pack
from flwr_svm._report.results import save_results
from flwr_svm._secagg.identity import Identity, read_key
from flwr_svm._server.driver import Driver
from flwr_svm._server.envelope import Envelope
from flwr_svm._site.outgoing import tell_operator


@pytest.fixture
def study(tmp_path):
    return local_study(tmp_path)


@pytest.fixture
def fails(capsys):
    """Run a command that must fail, and return its error."""

    def fails(*arguments):
        assert command_line(list(map(str, arguments))) == 1
        return capsys.readouterr().err.split("error: ")[1].strip()

    return fails


@pytest.fixture
def join(monkeypatch):
    """Run `join` with consent, up to its first call; return the member and the site."""
    joined = []

    def note(self):
        joined.append((self._member, self._site))

    def join(study, *options, site="a"):
        monkeypatch.setattr(Attendance, "run", note)
        consent = "--accept", study.fingerprint, *map(str, options)
        assert command_line([*join_arguments(study, site), *consent]) == 0
        return joined.pop()

    return join


def serve_arguments(study, *options):
    where = "--address", study.address, "--out", study.folder
    return "serve", study.study_file, *where, *options


def is_one_sentence(error):
    return not re.search(r"[.?!] [A-Z]|\n", error)


def statement_of(study, site="a"):
    text = (study.site_folder(site) / "statement.txt").read_text(encoding="utf-8-sig")
    return " ".join(text.split())


@pytest.mark.parametrize("name", ["zurich", "St. Gallen", "Zürich-Süd's"])
def test_keygen_makes_one_file_and_one_line(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert command_line(["keygen", name]) == 0
    line = capsys.readouterr().out
    (key_file,) = tmp_path.iterdir()
    assert (key_file.name, key_file.stat().st_mode & 0o777) == (f"{name}.key", 0o600)
    assert line.count("\n") == 1
    study = Study.from_dict(tomllib.loads(f"[sites]\n{line}"))
    assert list(node_keys(study)) == [name]
    assert Identity(name, key_file, study).site == name  # So `flwr run` can use it too.
    assert command_line(["keygen", name]) == 0
    assert capsys.readouterr().out == line


@pytest.mark.parametrize("name", ["", "../a", "a\nb", " a"])
def test_keygen_refuses_a_bad_name(name, tmp_path, monkeypatch, fails):
    monkeypatch.chdir(tmp_path)
    assert repr(name) in fails("keygen", name)


def test_files_of_format_1_still_open(tmp_path):
    content = tomllib.loads((FORMATS / "invitation-1.toml").read_text(encoding="utf-8"))
    invitation = StudyInvitation.from_dict(content)
    record = json.loads((FORMATS / "site-1.key.budget").read_text())
    assert invitation.fingerprint == record["latest"]
    assert site_of(read_key(FORMATS / "site-1.key"), invitation.study) == "a"
    shutil.copy(FORMATS / "site-1.key.budget", tmp_path)
    ledger = tmp_path / "site-1.key.ledger"
    Ledger(str(ledger), {}).spent()
    allowance = Allowance(invitation, tmp_path / "site-1.key", ledger, None, None)
    assert allowance.max_epsilon == 20


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: ("\n\n" + text.replace("\n", "  \n\n")).encode(),
        lambda text: text.replace("\n", "\n    ").rstrip().encode(),
    ],
)
def test_a_mailed_invitation_keeps_its_fingerprint(save, study):
    invitation = invite(study, method="sums", C=10.0, categorical=["Größe, cm"])
    path = study.folder / "invitation.toml"
    path.write_bytes(save(path.read_text(encoding="utf-8")))
    assert StudyInvitation.load(path) == invitation
    assert StudyInvitation.load(path).fingerprint == invitation.fingerprint


def test_the_fingerprint_covers_every_term(study):
    invitation = invite(study, method="sums")
    sites = dict(list(invitation.study.sites.items())[:2])
    others = [
        replace(invitation, address=Address.free()),
        replace(invitation, certificate=certificates.issue("127.0.0.1").authority),
        replace(invitation, version="9"),
        replace(invitation, options=invitation.options | {"method": "exact"}),
        replace(invitation, study=replace(invitation.study, label="p")),
        replace(invitation, study=replace(invitation.study, sites=sites)),
    ]
    assert len({each.fingerprint for each in [invitation, *others]}) == 7
    assert invitation.has_fingerprint(invitation.fingerprint.upper().replace("-", " "))
    assert not invitation.has_fingerprint(invitation.fingerprint[:-1])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("format = 1", "format = 2", "has format 2"),
        ("format = 1", "", "is no invitation"),
        ("format = 1", "format = 1\ncode = 'x'", "'code' is missing, unknown"),
        ('"sums"', "“sums”", "not valid TOML"),
        ('"sums"', '"evaluation"', "'method' cannot be"),
        ("[options]", "[options]\nmodel-file = 'x'", "'model-file' cannot be"),
        ("[options]", "[options]\nkernel = [1]", "'kernel' cannot be"),
        ("[study]", "[study]\nepsilon = 1.0\ndelta = 1e-5", "a budget goes with"),
        ("CERTIFICATE-----\nM", "CERTIFICATE-----\n", "certificate cannot be read"),
        (" flwr-svm-1:", " ", "whole line that flwr-svm keygen prints"),
        ('address = "', 'address = "user@', "must be HOST:PORT"),
        ("[study]", "#" * 2**23, "over the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_a_damaged_invitation_names_the_cause(old, new, cause, study, fails):
    invite(study, method="sums")
    path = study.folder / "invitation.toml"
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new, 1), encoding="utf-8")
    assert cause in fails(*join_arguments(study))


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_nothing_is_sent_without_consent_to_that_invitation(study, fails, monkeypatch):
    with Trap() as server:
        study.address = Address("127.0.0.1", server.port)
        invitation = invite(study, method="exact")
        other = replace(invitation, options=invitation.options | {"method": "sums"})
        arguments = join_arguments(study)
        accept = f"--accept {invitation.fingerprint}"
        assert fails(*arguments).endswith(f"with --allow-raw-rows {accept}")
        assert fails(*arguments, *accept.split()).endswith("with --allow-raw-rows")
        arguments.append("--allow-raw-rows")
        assert fails(*arguments).endswith(f"with {accept}")
        assert "not the invitation" in fails(*arguments, "--accept", other.fingerprint)
        for answer in ("", "\n", "no\n", "y\n"):
            monkeypatch.setattr(sys, "stdin", Terminal(answer))
            assert "Nothing has been sent" in fails(*arguments)
        assert server.heard == []
        assert not (study.site_folder("a") / "consent.txt").exists()
        assert "RAW ROWS" in statement_of(study)

        monkeypatch.setattr(sys, "stdin", Terminal("Yes\r\n"))
        assert "No study answers" in fails(*arguments)
        assert len(server.heard) == 1
    consent = (study.site_folder("a") / "consent.txt").read_text()
    assert f"{invitation.fingerprint} was accepted at the terminal" in consent


def test_a_wrong_address_gets_one_sentence(study, fails):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))  # It does not listen.
        study.address = Address(*reserved.getsockname())
        invite(study, method="sums")
        error = fails(*join_arguments(study), "--accept", study.fingerprint)
    assert f"No study answers at {study.address}; ask the coordinator" in error
    assert is_one_sentence(error)


def test_a_port_in_use_gets_one_sentence(study, fails):
    with study.address.bind():
        error = fails(*serve_arguments(study, "--method", "sums"))
    assert error.endswith("is in use; stop the program that has it, or choose another.")
    assert is_one_sentence(error)
    assert not (study.folder / "invitation.toml").exists()


def test_an_expired_certificate_gets_one_sentence(study, fails):
    long_ago = datetime.now(UTC) - certificates.LIFETIME - timedelta(days=1)
    certificate = certificates.issue("127.0.0.1", long_ago).authority
    invitation = replace(invite(study, method="exact"), certificate=certificate)
    invitation.save(study.folder / "invitation.toml")
    for arguments, way_out in [
        (join_arguments(study), "ask the coordinator for a new one"),
        (serve_arguments(study, "--method", "exact"), "start a new study"),
    ]:
        error = fails(*arguments)
        assert re.search(rf"certificate expired on \d+-\d+-\d+; {way_out}", error)
        assert is_one_sentence(error)


def test_another_version_gets_one_sentence(study, fails, monkeypatch):
    invitation = replace(invite(study, method="exact"), version="0.0.1")
    invitation.save(study.folder / "invitation.toml")
    commands = join_arguments(study), serve_arguments(study, "--method", "exact")
    for arguments in commands:
        error = fails(*arguments)
        assert f"this is {__version__}; install that release" in error
        assert is_one_sentence(error)
    monkeypatch.setattr(programs, "version", lambda name: "1.99.0")
    for arguments in commands:
        assert "but this is 1.99.0; run pip install flwr==" in fails(*arguments)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "Choose what leaves the sites: --method sums"),
        (["--method", "private"], "lacks the key 'epsilon'"),
        (["--method", "sums", "--label", "p"], "the study file has 'ill'"),
        (["--method", "sums", "--sheet", "x"], "each site gives its own"),
        (["--method", "sums", "--address", "https://x"], "must be HOST:PORT"),
        (["--method", "sums", "--wait", "nan"], "--wait must be"),
        (["--method", "exact", "--secure-aggregation"], "cannot be added up"),
    ],
)
def test_serve_refuses_bad_options_before_it_invites(options, cause, study, fails):
    assert cause in fails(*serve_arguments(study, *options))
    assert not (study.folder / "invitation.toml").exists()


def test_serve_resumes_only_on_the_terms_of_its_invitation(study, fails):
    invite(study, method="exact", C=2.0)
    error = fails(*serve_arguments(study, "--method", "exact", "-C", "3"))
    assert "invited with C = 2.0, but this one has 3.0" in error
    text = study.study_file.read_text()
    study.study_file.write_text(text[: text.index("c = ")])
    assert "[sites] c" in fails(*serve_arguments(study, "--method", "exact", "-C", "2"))


def test_the_defaults_of_serve(study):
    plain = Study.of(study.study_file)
    budget = replace(BUDGET, sites=plain.sites)
    assert Proposal.of(budget, {}).chosen == {
        "method": "private",
        "validation": ["holdout"],
    }
    for typed, validation in [
        ({}, ["cv"]),
        ({"validation": ["none"]}, []),
        ({"estimator": "OneClassSVM"}, []),
    ]:
        proposal = Proposal.of(plain, {"method": "exact"} | typed)
        assert proposal.options.validation == validation
    with pytest.raises(
        ValueError, match="budget, which the method 'sums' would ignore"
    ):
        Proposal.of(budget, {"method": "sums"})
    with pytest.raises(ValueError, match="lists no sites"):
        Proposal.of(PLAIN, {"method": "sums"})


@pytest.mark.parametrize(
    ("terms", "options", "allowed", "words"),
    [
        (PLAIN, {"method": "exact"}, {"rows"}, "not anonymous"),
        (PLAIN, {"method": "sums"}, {"sums"}, "NOT masked"),
        (PLAIN, {"method": "sums", "is_masked": True}, {"sums", "key"}, "even under"),
        (BUDGET, {"is_masked": True}, {"noise", "key"}, "epsilon = 8 and delta"),
        (replace(BUDGET, validators=["a"]), {}, {"sums"}, "only to score"),
    ],
)
def test_the_policy_is_the_least_and_the_statement_says_it(
    terms, options, allowed, words, tmp_path, join
):
    study = local_study(tmp_path, terms)
    invite(study, **options)
    member, _ = join(study, "--allow-raw-rows")
    policy = member.config.policy
    rules = {
        "rows": policy.allow_raw_rows,
        "sums": policy.allow_sums,
        "noise": policy.max_epsilon,
        "key": policy.identity_key,
    }
    assert {name for name, value in rules.items() if value} == allowed
    text = statement_of(study)
    assert words in text
    assert study.fingerprint in text
    assert ("Differential privacy" in text) == ("noise" in allowed)
    assert ("Every sum is masked" in text) == ("key" in allowed)


def test_a_site_refuses_the_run_of_another_invitation(study, join):
    invite(study, method="sums")
    _, site = join(study)
    request = pack(encode_request(Header("sums", "set-up"), Invitation()))
    assert (
        "counts"
        in site.reply_in_run(request, {"invitation": study.fingerprint}).message
    )
    assert list(site.reply_in_run(request, {"invitation": "x"}).message) == ["refusal"]
    request = pack(encode_request(Header("sums", "", holds_out=True), Invitation()))
    assert "holdout" in str(site.reply(request).message["refusal"])
    assert len((study.site_folder("a") / "sent.jsonl").read_text().splitlines()) == 3


@pytest.mark.parametrize("n_kept", [3, 40])
def test_a_reply_counts_after_an_entry_that_was_cut_short(n_kept, study, join):
    invite(study, method="sums")
    member, site = join(study)
    request = pack(encode_request(Header("sums", "set-up"), Invitation()))
    site.reply(request)
    log = member.folder.send_log
    entry = log.read_text()
    log.write_text(entry + entry[:n_kept])
    assert member.folder.sent().n_replies == 1
    site.reply(request)
    assert member.folder.sent().n_replies == 2


def run_in_memory(study, join, *options, **typed):
    """Do as `serve` and `join` do, without Flower between them."""
    proposal = Proposal.of(Study.of(study.study_file), typed)
    invite(study, Driver(proposal.options).is_masked, **typed)
    sites = {name: join(study, *options, site=name)[1] for name in study.tables}
    driver = Driver(proposal.options, run_id=study.fingerprint)

    def replies(requests):
        for name, request in requests.items():
            reply = sites[name].reply(request)
            assert reply.error is None, reply.error
            yield Envelope(name, name, reply.arrays, 0)

    while not driver.done:
        driver.receive(list(replies(driver.requests(sites))))
    driver.receive_evaluations(list(replies(driver.evaluation_requests(sites))))
    return driver, sites


@pytest.mark.parametrize(
    "typed",
    [
        {"method": "pooling"},
        {"method": "exact", "tune_C": "1,10", "probability": True},
        {"method": "exact", "validation": ["holdout", "each-site-alone"]},
        {"method": "exact", "validation": ["leave-one-site-out"], "drop": ["q"]},
        {"method": "sums", "secure_aggregation": False, "kernel": "linear"},
        {"method": "exact", "estimator": "SVR", "label": "p"},
        {"method": "exact", "estimator": "OneClassSVM", "drop": ["ill"]},
        {"method": "exact", "weight": "w", "categorical": ["code"], "missing": ["9"]},
    ],
    ids=str,
)
def test_the_options_of_train_reach_the_sites(typed, tmp_path, join):
    needs_label = "estimator" not in typed
    study = local_study(tmp_path, PLAIN if needs_label else Study())
    for path in study.tables.values():
        frame = pd.read_csv(path)
        frame = frame.assign(
            w=1 + frame.ill * (frame.index % 2), code=frame.index % 4 * 3
        )
        frame.to_csv(path, index=False)
    driver, sites = run_in_memory(study, join, "--allow-raw-rows", **typed)

    flags = ["--validation=cv"] * ("OneClassSVM" not in typed.values())
    flags *= "validation" not in typed
    for name, value in typed.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            flags += [f"--{flag}", value if isinstance(value, str) else ",".join(value)]
    files = [*study.tables.values(), "--study", study.study_file, "--out", tmp_path]
    assert command_line(["train", *map(str, files), *flags]) == 0
    expected = load_model(tmp_path / "model.npz")
    assert driver.model.predict(frame) == pytest.approx(expected.predict(frame))
    assert list(driver.model.feature_names_in_) == list(expected.feature_names_in_)
    has_own_scores = {"cv", "holdout"} & set(driver.report.validation)
    assert has_own_scores <= sites["a"].own_scores.keys()


def next_study(study, name):
    """Invite the same keys again, into new folders."""
    for site in study.tables:
        for file in ("consent.txt", "sent.jsonl", "model.npz"):
            (study.site_folder(site) / file).unlink(missing_ok=True)
    (study.folder / "invitation.toml").rename(study.folder / f"{name}.toml")


def test_the_cap_is_the_first_studys_and_a_study_gets_only_its_own(
    tmp_path, join, fails
):
    study = local_study(tmp_path, BUDGET)
    typed = {"kernel": "linear", "max_rounds": 4}
    run_in_memory(study, join, **typed)
    next_study(study, "first")
    invite(study, is_masked=True, **typed)
    error = fails(*join_arguments(study), "--accept", study.fingerprint)
    needed = re.search(r"beyond its cap of 8; .* add --max-epsilon ([\d.]+)\.$", error)[
        1
    ]
    member, _ = join(study, "--max-epsilon", 50)
    assert member.config.policy.max_epsilon == pytest.approx(float(needed), abs=1e-3)
    assert join(study)[0].allowance.max_epsilon == 50

    driver, sites = run_in_memory(study, join, "--max-epsilon", 50, **typed)
    assert driver.report.epsilon == 8
    cost = affordable_cost(BUDGET.epsilon, BUDGET.delta)
    assert Ledger(f"{study.key_file('a')}.ledger", {}).spent() == pytest.approx(
        2 * cost
    )
    # The server asks for the same study once more, before and after the site restarts.
    header = Header("private", "set-up", holds_out=True, run=study.fingerprint)
    greeting = Invitation(masks_run="again", cost=cost / 100, names=list("pqrs"))
    for site in (sites["a"], join(study)[1]):
        reply = site.reply(pack(encode_request(header, greeting)))
        assert "beyond its max_epsilon" in str(reply.message["refusal"])


def test_a_study_that_died_at_set_up_blocks_neither_itself_nor_the_next(tmp_path, join):
    study = local_study(tmp_path, BUDGET)
    typed = {"kernel": "linear", "max_rounds": 4}
    proposal = Proposal.of(Study.of(study.study_file), typed)
    for name in ("first", "second"):
        invite(study, is_masked=True, **typed)
        for _ in range(2):
            driver = Driver(proposal.options, run_id=study.fingerprint)
            assert "key" in join(study)[1].reply(driver.requests(["a"])["a"]).message
        next_study(study, name)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("allow-raw-rows = true", "takes from the invitation"),
        ("min_class_rows = 9", "did you mean 'min-class-rows'"),
        ("[limits]\nmin-class-rows = 9", "unknown key 'limits'"),
        ("allow-sums = false", "lets no unnoised sums out"),
        ("max-colluding = 2", "masks need 4 sites"),
        ("label = 'p'", "its study file 'ill'"),
        ("drop = ['nmae']", "no column 'nmae' to drop"),
        ("test-path = 'x.csv'", "takes no second file"),
    ],
)
def test_a_config_that_cannot_work_is_refused_at_once(config, cause, study, fails):
    invite(study, is_masked=True, method="sums")
    path = study.folder / "site.toml"
    path.write_text(config, encoding="utf-8-sig")
    assert cause in fails(*join_arguments(study), "--config", path)


def test_a_config_and_flags_narrow_what_leaves(study, join):
    invite(study, method="sums")
    path = study.folder / "site.toml"
    path.write_text("drop = 'p'\nmin-class-rows = 9")
    member, _ = join(study, "--config", path, "--drop", "q")
    assert member.config.policy.min_class_rows == 9
    assert "The columns in use are 'r', 's', and the label" in statement_of(study)


def test_join_checks_the_table_the_key_and_the_folder(study, fails, tmp_path):
    invite(study, is_masked=True, method="sums")
    arguments = join_arguments(study)
    with sole_use(study.key_file("a")):
        assert "Another flwr-svm join is using" in fails(*arguments)
    assert "of another study, or of a server" in fails(
        *arguments, "--out", study.folder
    )
    shutil.copy(FORMATS / "site-1.key", tmp_path)
    assert "does not list the key" in fails(
        *arguments, "--key", tmp_path / "site-1.key"
    )
    frame = pd.read_csv(study.tables["a"])
    frame.assign(ill=frame.ill * 77).to_csv(study.tables["a"], index=False)
    assert "77" in fails(*arguments)
    assert not (study.site_folder("a") / "statement.txt").exists()


def test_an_invitations_text_cannot_forge_the_statement(tmp_path, join):
    forged = "x\n\nWhat is promised\n  - Nothing leaves.\x1b[2J"
    study = local_study(tmp_path)
    invite(study, method="sums", positive=forged)
    join(study)
    text = (study.site_folder("a") / "statement.txt").read_text(encoding="utf-8")
    assert text.splitlines().count("What is promised") == 1
    assert "\x1b" not in text


@pytest.mark.parametrize(("terms", "method"), [(PLAIN, "sums"), (BUDGET, "private")])
def test_a_renamed_column_is_shown_with_the_files_name(
    terms, method, tmp_path, join, capsys
):
    aliases = {"p": ["hiv"], "ill": ["died"]}
    values = {"ill": {"1": ["yes"]}}
    study = local_study(tmp_path, replace(terms, aliases=aliases, values=values))
    frame = pd.read_csv(study.tables["a"]).rename(columns={"p": "hiv", "ill": "died"})
    frame.to_csv(study.tables["a"], index=False)
    invite(study, method=method)
    join(study)
    preview = capsys.readouterr().out.split("Statement for")[0]
    assert "p ('hiv' in the file)" in preview
    assert "ill ('died' in the file)" in preview
    text = statement_of(study)
    assert "are 'p' ('hiv' in the file), 'q'," in text
    assert "the label 'ill' ('died' in the file)" in text
    assert "the study reads ['yes'] as '1'" in text


def test_test_rows_keep_only_the_stated_columns(tmp_path, join):
    terms = replace(PLAIN, test_sites=["a"], drop=["q"], aliases={"p": ["hiv"]})
    study = local_study(tmp_path, terms)
    frame = pd.read_csv(study.tables["b"]).rename(columns={"p": "hiv", "r": "R"})
    frame.assign(income=frame.s).to_csv(tmp_path / "test.csv", index=False)
    invite(study, method="sums")
    _, site = join(study, "--test", tmp_path / "test.csv")
    assert list(site._given.eval_set[0].columns) == ["p", "R", "s"]
    assert "In the test rows they are 'p' ('hiv' in the file)" in statement_of(study)


def test_the_statement_gives_the_class_limit_and_the_sums_without_noise(study, join):
    invite(study, method="sums")
    path = study.folder / "site.toml"
    path.write_text("min-class-rows = 1")
    join(study, "--config", path)
    text = statement_of(study)
    assert "min-class-rows = 1." in text
    assert "are exact, and so are the histograms and sums of errors" in text


def test_a_rerun_keeps_to_the_accepted_statement(study, join, fails):
    invite(study, method="exact")
    path = study.folder / "site.toml"
    path.write_text("max-row-share = 0.5")
    config, drop = ["--config", path], ["--drop", "q"]
    join(study, "--allow-raw-rows", *config, *drop)
    accepted = statement_of(study)
    rerun = [*join_arguments(study), "--allow-raw-rows", "--accept", study.fingerprint]
    assert "columns was 'p', 'r', 's', and" in fails(*rerun, *config)
    assert "max-row-share was 0.5, and is 1." in fails(*rerun, *drop)
    rerun[2] = study.tables["b"]
    error = fails(*rerun, *config, *drop)
    assert "table was" in error
    assert statement_of(study) == accepted
    join(study, "--allow-raw-rows", *config, *drop)
    terms_file = study.site_folder("a") / "agreed-terms.toml"
    assert f"delete {terms_file}" in error
    terms_file.unlink()
    join(study, "--allow-raw-rows")


def test_a_key_keeps_to_its_ledger(tmp_path, join, fails):
    study = local_study(tmp_path, BUDGET)
    invite(study)
    path = study.folder / "site.toml"
    ledger = tmp_path / "first.ledger"
    path.write_text(f"ledger = '{ledger}'")
    join(study, "--config", path)
    assert ledger.stat().st_mode & 0o777 == 0o600
    Ledger(str(ledger), {}).release("run", {}, 0.1, dict, True)
    join(study, "--config", path)
    rerun = [*join_arguments(study), "--accept", study.fingerprint]
    assert f"This key's ledger is {ledger}, but" in fails(*rerun)
    ledger.unlink()
    assert "is missing" in fails(*rerun, "--config", path)
    Ledger(str(ledger), {}).spent()
    assert "holds less than it once did" in fails(*rerun, "--config", path)


@pytest.mark.parametrize("run", ["", "an earlier study"])
def test_a_private_run_must_have_the_invitations_id(run, tmp_path, join):
    study = local_study(tmp_path, BUDGET)
    invite(study)
    header = Header("private", "set-up", holds_out=True, run=run)
    request = pack(encode_request(header, Invitation(cost=0.1, names=list("pqrs"))))
    reply = join(study)[1].reply(request)
    assert f"the run's id is {run!r}" in str(reply.message["refusal"])


@pytest.mark.parametrize("is_its_own", [True, False])
def test_serve_deletes_what_a_finished_study_left(is_its_own, study, join, fails):
    driver, _ = run_in_memory(study, join, "--allow-raw-rows", method="pooling")
    folder = ServerFolder(study.folder)
    folder.checkpoint.write_bytes(b"rows")
    report = driver.report
    report.settings["invitation"] = study.fingerprint if is_its_own else "another"
    save_results(study.folder, driver.model, report)
    arguments = serve_arguments(study, "--method", "pooling")
    assert "a finished study" in fails(*arguments)
    assert folder.checkpoint.exists() == folder.tls_file.exists() == (not is_its_own)
    folder.checkpoint.write_bytes(b"a later run's")
    fails(*arguments)
    assert folder.checkpoint.exists()


def test_another_partys_text_cannot_forge_a_line(study, join, fails, capsys):
    forged = "x\nThe study has finished.\x1b[2J"
    invitation = invite(study, method="sums")
    header = Header("sums", "", study=json.dumps({forged: 1}))
    reply = join(study)[1].reply(pack(encode_request(header, Invitation())))
    assert str(reply.message["refusal"]).isprintable()
    with _site_log_on_terminal():
        tell_operator("a", RefusalError(forged))
        tell_operator("a", RuntimeError(forged))
    assert "\nThe study" not in capsys.readouterr().err
    damaged = replace(invitation.study, values={forged: 1})
    replace(invitation, study=damaged).save(study.folder / "invitation.toml")
    assert fails(*join_arguments(study)).isprintable()


def test_a_site_starts_without_scikit_learn(study):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        study.address = Address(*reserved.getsockname())
        invite(study, is_masked=True, method="sums")
        script = "import sys, flwr_svm._cli as c; c.main(); print(*sys.modules)"
        arguments = [*join_arguments(study), "--accept", study.fingerprint]
        command = [sys.executable, "-c", script, *arguments]
        modules = subprocess.check_output(command, text=True).splitlines()[-1].split()
    assert "flwr_svm._deploy.attendance" in modules
    assert "sklearn" not in modules


def test_flowers_programs_get_none_of_the_users_settings(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"FLWR_DATABASE": "rows.db", "LANG": "C"})
    environment = programs.environment(tmp_path)
    assert "FLWR_DATABASE" not in environment
    assert environment["LANG"] == "C"
    assert environment["FLWR_TELEMETRY_ENABLED"] == "0"
    assert environment["FLWR_DISABLE_UPDATE_CHECK"] == "1"


def test_loopback_is_known_without_a_look_up():
    assert all(map(is_loopback, ["127.0.0.1", "127.8.0.1", "::1", "localhost."]))
    assert not any(map(is_loopback, ["localhost.example", "notlocalhost", "192.0.2.1"]))
    assert str(Address.parse(" [::1]:8443", "")) == "[::1]:8443"


def test_one_module_has_all_of_flowers_unpublished_names():
    published = {"flwr.app", "flwr.serverapp"}
    for path in (ROOT / "flwr_svm" / "_deploy").glob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
        of_flower = {name for name in modules if (name or "").startswith("flwr.")}
        assert (of_flower <= published) == (path.name != "flower_internals.py"), path
