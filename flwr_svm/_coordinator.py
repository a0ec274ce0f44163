"""The server's side of a run, whatever carries its messages.

A carrier repeats four steps until `done`: deliver `requests`, hand the replies to
`receive`, deliver `evaluation_requests`, and hand those replies to
`receive_evaluations`. Nodes are opaque strings.
"""

import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from ._census import Census
from ._data.preprocessor import to_features, write_preprocessor
from ._logbook import Logbook, Page
from ._machine import Machine
from ._message import (
    MalformedError,
    Message,
    RefusalError,
    compose,
    pack,
    wire_size,
)
from ._methods import find_method
from ._methods.base import Options, Sends
from ._methods.pool import read_ids
from ._metrics import Confusion
from ._model import Model, model_to_message
from ._params import Params
from ._reply import Reply, one_line
from ._report import Report, progress_line
from ._roster import Introduction, Roster
from ._site_data import check_eval_set
from ._solver import SCALING_ADVICE
from ._typing import Array
from ._validation import is_site_name, label_type, warn_of_case_twins

T = TypeVar("T")

SETUP_ROUNDS = 2  # The second is only for sites that failed in the first.


class Coordinator:
    """Runs one method over a changing set of nodes, and keeps the account."""

    def __init__(
        self,
        estimator: Any,
        method: str,
        eval_set: Any,
        options: Options,
        *,
        preprocess: bool = False,
        accept_failures: bool = True,
        log: Callable[[str], None] = lambda line: None,
    ) -> None:
        self._params = Params.from_estimator(estimator)
        self._roster = Roster()
        self._method_name = method
        self._method = find_method(method, options)(
            self._params, self._roster.censuses, options
        )
        self.num_rounds = SETUP_ROUNDS + self._method.max_rounds
        self.takes_samples = self._method.sends is Sends.ROWS
        self._eval_set = check_eval_set(eval_set)
        self._test_features: Array | None = None
        if not isinstance(preprocess, bool | np.bool_):
            raise ValueError(f"preprocess must be True or False; got {preprocess!r}.")
        self._preprocess = preprocess
        self._accept_failures = accept_failures
        self._log = log
        self._logbook = Logbook()

        self.done = False
        self._last_round = self.num_rounds
        self._status = "Not finished: the run has more rounds to go."
        self._converged = self._certified = False
        self._is_set_up = False
        self._is_closing = False  # a sample of the sites had nothing to add
        self._asked: list[str] = []
        self._asked_everyone = False
        self._held: dict[str, Any] = {}  # by site: not yet given to the method
        self._content: set[str] = set()  # sites with nothing to add to this model
        self._is_scored = False
        self._announced_privacy = ""

    @property
    def has_model(self) -> bool:
        return self._method.machine is not None

    @property
    def missing(self) -> dict[str, str]:
        return self._roster.missing

    @property
    def model(self) -> Model:
        if (machine := self._method.machine) is None:
            raise NotFittedError(
                f"There is no model after {len(self._logbook.pages)} round(s). Run "
                "with ServerConfig(num_rounds=strategy.num_rounds), here "
                f"{self.num_rounds}." + self._missing_text()
            )
        return Model(machine, self._roster.preprocessor)

    @property
    def report(self) -> Report:
        verdict = Report(
            method=self._method_name,
            status=self._status,
            privacy=self._privacy(),
            warnings=self._notes(),
            epsilon=self._method.epsilon(),
            delta=self._method.delta(),
            converged=self._converged,
            certified=self._certified,
            missing_sites=list(self._roster.missing),
        )
        sizes = {site: census.n_rows for site, census in self._roster.censuses.items()}
        is_secret = self._method.sends is Sends.NOISY_SUMS
        return self._logbook.fill(
            verdict, self._roster.name_of, None if is_secret else sizes
        )

    def requests(
        self, nodes: Collection[str], sample: Collection[str] | None = None
    ) -> dict[str, list[Array]]:
        """Open a round among `nodes`; only `sample` of them, unless all are needed."""
        self._logbook.pages.append(Page())
        is_late = 2 * len(self._logbook.pages) > self.num_rounds
        self._asked_everyone = (
            sample is None
            or len(sample) == len(nodes)
            or not self._is_set_up
            or self._is_closing
            or bool(self._held)
            or (is_late and self._method.certifies)
        )
        # A node that has gone is expected all the same, so that it counts as failed.
        everyone = {*nodes, *self._roster.nodes.values(), *self._roster.awaited}
        self._asked = []
        requests = {}
        for node in sorted(everyone if self._asked_everyone else sample or ()):
            if (request := self._request_for(node)) is not None:
                self._asked.append(node)
                if node in nodes:
                    requests[node] = pack(compose(method=self._method_name) | request)
        return self._booked(requests)

    def receive(self, replies: Mapping[str, Reply], silence: str = "no reply") -> None:
        """Close a round. `silence` is the reason given for nodes that did not reply."""
        roster = self._roster
        for node, reply in replies.items():
            if node not in roster.names and is_site_name(reply.site):
                roster.names[node] = str(reply.site)
        read = self._read_all(replies, silence, self._read)
        failures = self._logbook.page.failures
        newcomers = {n: it for n, it in read.items() if isinstance(it, Introduction)}
        failures |= roster.admit(newcomers, alive=replies.keys() & set(self._asked))
        roster.note(read, failures)
        self._held |= {
            roster.name_of(n): it for n, it in read.items() if n not in newcomers
        }
        if self._accept_failures or not roster.missing:
            self._advance()
        if not self.done and len(self._logbook.pages) >= self._last_round:
            self._run_out()
        self._score()

    def evaluation_requests(self, nodes: Collection[str]) -> dict[str, list[Array]]:
        """Send a model that is new to those of `nodes` that have test rows."""
        self._asked = [
            node
            for site, node in self._roster.nodes.items()
            if node in nodes and self._roster.introductions[site].has_test_rows
        ]
        if self._is_scored or not self.has_model or not self._asked:
            self._announce()
            return {}
        request = pack(model_to_message(self.model))
        return self._booked(dict.fromkeys(self._asked, request))

    def receive_evaluations(
        self, replies: Mapping[str, Reply], silence: str = "no reply"
    ) -> Confusion | None:
        """Add up the sites' confusion counts, and return the sum."""
        classes, page = self.model.classes_, self._logbook.page
        read = self._read_all(
            replies, silence, lambda _, reply: Confusion.from_message(reply, classes)
        )
        total = None
        if read and (self._accept_failures or len(read) == len(self._asked)):
            total = Confusion.total(list(read.values()))
            page.site_confusions = {self._roster.name_of(n): c for n, c in read.items()}
            if self._eval_set is None:
                page.confusion = total
            self._is_scored = True
        self._announce()
        return total

    def _request_for(self, node: str) -> Message | None:
        if not self._roster.is_admitted(node):
            return self._method.setup_request() | compose(
                setup=True, preprocess=self._preprocess, moments=self._method.moments
            )
        site = self._roster.name_of(node)
        if not self._is_set_up or site in self._held or site in self._content:
            return None
        return self._method.request(site) | write_preprocessor(
            self._roster.preprocessor
        )

    def _booked(self, requests: dict[str, list[Array]]) -> dict[str, list[Array]]:
        for node, arrays in requests.items():
            self._logbook.page.traffic[node].bytes_down += wire_size(arrays)
        return requests

    def _read_all(
        self,
        replies: Mapping[str, Reply],
        silence: str,
        read: Callable[[str, Message], T],
    ) -> dict[str, T]:
        """Return what `read` makes of each sound reply; book the rest as failures."""
        page, results = self._logbook.page, {}
        for node in sorted(self._asked, key=self._roster.name_of):
            page.traffic[node].bytes_up += replies[node].size if node in replies else 0
            try:
                if node not in replies:
                    raise RefusalError(silence)
                results[node] = read(node, replies[node].open())
            except MalformedError as error:
                page.failures[node] = f"its reply was refused: {error}"
            except RefusalError as error:
                page.failures[node] = one_line(str(error))
        return results

    def _read(self, node: str, reply: Message) -> Any:
        if node not in self._roster.names:
            raise MalformedError("it gave no valid site name")
        if not self._roster.is_admitted(node):
            return Introduction.from_message(reply)
        # Rows have left their site even if the reply is then refused.
        site, ids = self._roster.name_of(node), np.empty(0, np.int64)
        with suppress(MalformedError):
            ids = read_ids(reply, self._roster.censuses[site])
        n_sent = len(np.atleast_1d(reply.get("rows", [])))
        self._logbook.count_rows(node, site, ids, n_sent)
        return self._method.read(site, reply)

    def _advance(self) -> None:
        """Give the round's uploads to the method, and decide whether to go on."""
        if not self._is_set_up:
            self._finish_setup()
            return
        uploads, self._held = dict(sorted(self._held.items())), {}
        if self._method.update(uploads):
            self._content.clear()
            self._is_scored = False
            if self._method.is_finished:
                self._converge()
            elif self._method.is_stuck:
                self._stop(
                    "Not converged: the solver reached its limit of iterations. "
                    f"{SCALING_ADVICE}; or lower C, or raise nu or max_iter.",
                    warn=True,
                )
        elif not self._asked_everyone:
            self._is_closing = True
        else:
            self._content |= uploads.keys()
            if self._content >= set(map(self._roster.name_of, self._roster.awaited)):
                if not self.takes_samples:  # Its sums stopped only as its sites did.
                    raise ValueError(f"No site answers any more.{self._missing_text()}")
                self._converge()

    def _finish_setup(self) -> None:
        roster = self._roster
        has_failures = bool(roster.awaited - {*roster.nodes.values()})
        can_retry = has_failures and len(self._logbook.pages) < SETUP_ROUNDS
        if can_retry and self._preprocess:
            return  # Preprocessing is fixed once, so it should have every site's rows.
        try:
            self._method.check(Census.total(roster.censuses.values()))
        except ValueError as error:
            if can_retry:
                return  # The sites that failed may yet supply what is lacking.
            cause = error if roster.nodes else "No site could take part."
            notes = "".join(f" {note}" for note in self._notes())
            raise ValueError(f"{cause}{notes}{self._missing_text()}") from None
        roster.agree_on_columns(self._preprocess)
        roster.preprocessor = roster.preprocessor or self._method.public_preprocessor()
        census = self._method.start(roster.preprocessor)
        warn_of_case_twins(census.classes.tolist(), "the labels")
        if self._eval_set:
            X, y = self._eval_set
            if self._method.sends is Sends.NOISY_SUMS:  # Match labels as its sites do.
                from ._data.cells import label_codes

                if ((codes := label_codes(y, census.classes)) >= 0).all():
                    y = census.classes[codes]
                    self._eval_set = X, y
            if label_type(y) != label_type(census.classes):
                raise ValueError(
                    f"The test rows have {label_type(y)} labels, but the sites have "
                    f"{label_type(census.classes)} ones. Label both in the same way."
                )
            self._test_features = to_features(
                X, roster.preprocessor, census.n_features, "eval_set"
            )
        self._is_set_up = True
        self._last_round = min(
            self.num_rounds, len(self._logbook.pages) + self._method.max_rounds
        )

    def _converge(self) -> None:
        doubt = self._method.doubt()
        if not self.has_model:
            raise ValueError(f"{doubt or 'No model fits.'}{self._missing_text()}")
        if late := self._roster.latecomers:
            doubt = f"{late} joined after the preprocessing was agreed"
        if missing := list(self._roster.missing):
            doubt = f"the rows of {missing} could not be checked"
        self._converged = True
        if not self._method.certifies:
            self._stop(f"Converged: {self._method.stopping_rule}.")
        elif doubt:
            self._stop(f"Converged, but not certified: {doubt}.")
        else:
            self._certified = True
            self._stop("Certified: this is the model that central training gives.")

    def _run_out(self) -> None:
        limit = f"max_rounds={self._method.max_rounds}"
        if not self._method.certifies:
            self._stop(
                f"Finished at {limit}. The model may differ from the central one."
            )
            return
        self._stop(
            f"Not converged at {limit}: the last model may differ from the central "
            f"one. Raise max_rounds.{self._missing_text()}",
            warn=True,
        )

    def _stop(self, status: str, warn: bool = False) -> None:
        self.done, self._status = True, status
        if warn:
            warnings.warn(status, ConvergenceWarning, stacklevel=2)

    def _score(self) -> None:
        """Note the size of the model and, on the server's test rows, its scores."""
        if (machine := self._method.machine) is None:
            return
        page = self._logbook.page
        page.pool_size = self._method.pool_size
        page.n_support = len(machine.support) if isinstance(machine, Machine) else 0
        if self._is_scored:
            previous = self._logbook.pages[-2]
            page.confusion = previous.confusion
            page.site_confusions = previous.site_confusions
        elif self._eval_set and self._test_features is not None:
            predicted = Model(machine).predict(self._test_features)
            page.confusion = Confusion.of(self._eval_set[1], predicted)

    def _announce(self) -> None:
        report = self.report
        for site, reason in report.per_round[-1].failed_sites.items():
            self._log(f"site {site!r} failed: {reason}")
        self._log(progress_line(report))
        if self._is_set_up and report.privacy != self._announced_privacy:
            self._announced_privacy = report.privacy
            self._log(report.privacy)
        if self.done:
            self._log(self._status)

    def _privacy(self) -> str:
        """Say in a sentence what leaves the sites, and what protects it."""
        sites = self._roster.introductions.values()
        if n_hooked := sum(site.has_hook for site in sites):
            return (
                f"{n_hooked} of {len(sites)} sites add noise to the rows that they "
                "send. That is a heuristic, and gives no privacy guarantee."
            )
        return self._method.privacy()

    def _notes(self) -> list[str]:
        withheld = [
            f"{site} ({it.n_withheld})"
            for site, it in sorted(self._roster.introductions.items())
            if it.n_withheld
        ]
        note = (
            "Sites withheld classes of which they have fewer than min_class_rows rows: "
            f"{', '.join(withheld)}."
        )
        return [note] * bool(withheld) + self._method.notes()

    def _missing_text(self) -> str:
        missing = self._roster.missing.items()
        return "".join(f"\nSite {site!r} failed: {reason}" for site, reason in missing)
