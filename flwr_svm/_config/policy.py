"""A site's policy on what may leave it, and the checks that enforce the policy."""

from dataclasses import dataclass, fields, replace
from os import PathLike, fspath
from pathlib import Path

from .._privacy.accounting import affordable_cost, check_budget, epsilon_of
from .._privacy.ledger import IN_MEMORY
from .._protocol.message import RefusalError
from .._utils.typing import StrPath
from .._utils.validation import check_count, check_fraction
from .privacy import Privacy
from .study import Study


@dataclass(frozen=True, kw_only=True)
class SitePolicy:
    """A site's rules on what may leave it, which no server can loosen.

    By default nothing may leave. Give the policy to the site's `SVMClient`.

    Parameters
    ----------
    allow_raw_rows : bool, default=False
        Whether rows may leave, with or without noise, as the methods "exact" and
        "pooling" need. This allows sums too.
    allow_sums : bool, default=False
        Whether sums with no privacy guarantee may leave, without limit, as the method
        "sums", the search by sums and confusion counts need. A dishonest server can
        rebuild rows from them.
    allow_site_scores : bool, default=False
        Whether, under masks, the scores on the site's own rows may leave unmasked, with
        their intervals and the number of rows. Otherwise they go only to its own log.
        It needs sums or rows to be allowed, and "private" never sends them.
    max_row_share : float, default=1.0
        The largest share of its rows that the site discloses in a run, from 0 to 1.
        It refuses any request that would take it further. Without `allow_sums`, sums
        count too: `n_features` numbers count as one row. Below 1, the client needs
        `state`.
    min_class_rows : int, default=5
        Under "sums", the site leaves out each class of which it has fewer rows. If it
        allows no rows, it also leaves out categories, columns and classes of test rows
        that are this rare. Under masks the limit on a class applies to its total over
        the sites, and the site refuses a table whose size has changed by less since an
        earlier run.
    max_epsilon : float, default=None
        The most that all runs of the method "private" may spend together, from 0.001
        to 100. Without it the site refuses that method. The guarantee holds against a
        dishonest server only while neither rows nor sums are allowed.
    delta : float, default=None
        The delta at which `max_epsilon` holds. Required with `max_epsilon`.
    ledger : str or path-like, default=None
        The absolute path of the file in which the site records what it has spent. Use
        one for each data set. Required with `max_epsilon`. For a simulation,
        ":memory:" keeps the record in the client's `state`, where it lasts one run.
    send_log : str or path-like, default=None
        A file to which the site adds a line of JSON before anything leaves: the time,
        the arrays' names and shapes, and which rows they hold.
    study : str or path-like, default=None
        The site's own copy of the study file, which overrides the server's. If it has
        a budget, the site takes part only in "private" runs that ask for no more.
        Against a dishonest server, only `max_epsilon` holds.
    identity_key : str or path-like, default=None
        The site's OpenSSH Ed25519 private key, whose public key is in the study's
        `[sites]`. The site then takes part in masked runs, and in no others. It keeps
        records in the key's folder. The client needs `state` and `run_config`.
    max_colluding : int, default=1
        The most other sites that may collude with the server. Under secure
        aggregation, the site answers only if `max_colluding + 2` sites take part.

    See Also
    --------
    Privacy : The budget that one run asks for.

    Examples
    --------
    A site that discloses at most a third of its rows:

    >>> from flwr_svm import SitePolicy
    >>> policy = SitePolicy(allow_raw_rows=True, max_row_share=1 / 3)

    A site that sends only noisy sums, up to a total epsilon of 3 over all runs:

    >>> from pathlib import Path
    >>> ledger = Path.home() / "patients.ledger"
    >>> policy = SitePolicy(max_epsilon=3, delta=1e-5, ledger=ledger)
    >>> policy.allow_raw_rows, policy.allow_sums
    (False, False)
    """

    allow_raw_rows: bool = False
    allow_sums: bool = False
    allow_site_scores: bool = False
    max_row_share: float = 1.0
    min_class_rows: int = 5
    max_epsilon: float | None = None
    delta: float | None = None
    ledger: StrPath | None = None
    send_log: StrPath | None = None
    study: StrPath | None = None
    identity_key: StrPath | None = None
    max_colluding: int = 1

    def __post_init__(self) -> None:
        for name in ("allow_raw_rows", "allow_sums", "allow_site_scores"):
            value = getattr(self, name)
            if not isinstance(value, bool):  # The text "false" would count as true.
                raise ValueError(f"{name} must be True or False; got {value!r}.")
        if self.allow_site_scores and not allows_sums(self):
            raise ValueError(
                "allow_site_scores=True needs allow_sums or allow_raw_rows: a site's "
                "own scores have no noise, so method='private' never sends them. Allow "
                "sums, or leave it out."
            )
        check_fraction(self.max_row_share, "max_row_share")
        if not isinstance(self.send_log, str | PathLike | None) or self.send_log == "":
            raise ValueError(f"send_log must be a path or None; got {self.send_log!r}.")
        check_count(self.min_class_rows, "min_class_rows")
        check_count(self.max_colluding, "max_colluding", least=0)
        study = Study.of(self.study)
        if self.identity_key is not None and not study.sites:
            raise ValueError(
                "identity_key needs study, the site's own copy of a study file that "
                "lists every site's public key under [sites]."
            )
        if (self.max_epsilon, self.delta, self.ledger) != (None, None, None):
            check_budget(self.max_epsilon, self.delta, "max_epsilon")
            object.__setattr__(self, "ledger", _check_ledger_path(self.ledger))


def _check_ledger_path(ledger: object) -> str:
    """Return the ledger's path as text, or raise if it is missing or relative."""
    if not isinstance(ledger, str | PathLike) or not ledger:
        raise ValueError(
            "max_epsilon needs ledger, the path of a file in which the spend "
            f"outlives the run; got {ledger!r}."
        )
    path: str = fspath(ledger)
    if path != IN_MEMORY and not Path(path).is_absolute():
        suggestion = Path(path).expanduser().absolute()
        raise ValueError(
            f"ledger must be an absolute path; got {path!r}. Each "
            "working directory would get a new ledger, and so a new budget. "
            f"Give the whole path, such as {str(suggestion)!r}."
        )
    return path


def allows_sums(policy: SitePolicy) -> bool:
    """Return whether sums without noise may leave, as they may wherever rows do."""
    return policy.allow_sums or policy.allow_raw_rows


# For simulated sites, where one person owns all the data.
UNRESTRICTED = SitePolicy(allow_raw_rows=True, allow_site_scores=True)
WITHHOLDS_NOTHING = SitePolicy(allow_raw_rows=True, min_class_rows=1)


def is_simulated(policy: SitePolicy) -> bool:
    """Tell whether a policy is one that a simulation gave its sites."""
    is_built_in = policy is UNRESTRICTED or policy is WITHHOLDS_NOTHING
    return is_built_in or policy.ledger == IN_MEMORY


def in_force(policy: SitePolicy) -> str:
    """Describe a policy for the log, with its defaults, so that a lost rule shows."""
    names = [field.name for field in fields(policy)]
    return ", ".join(f"{name}={getattr(policy, name)}" for name in names)


def within_study(policy: SitePolicy, study: Study) -> SitePolicy:
    """Return the policy for training rows: under a study's budget, only noisy sums."""
    if not study.has_budget:
        return policy
    return replace(
        policy, allow_raw_rows=False, allow_sums=False, allow_site_scores=False
    )


def check_method_allowed(study: Study, method: str) -> None:
    """Refuse a run that would ignore the budget in the site's own study file."""
    if study.has_budget and method != "private":
        raise RefusalError(
            "its study file has a privacy budget, so it takes part only in runs with "
            "method='private'; use that method, or remove epsilon and delta there"
        )


def check_run_cost(study: Study, cost: float) -> None:
    """Refuse a run that asks for more than the site's own study file allows."""
    if study.epsilon is None or study.delta is None:
        return
    if cost > affordable_cost(study.epsilon, study.delta):
        raise RefusalError(
            f"the run asks for more than the epsilon={study.epsilon:g} at "
            f"delta={study.delta:g} of its study file; the server and all sites must "
            "have the same one"
        )


def check_rows_allowed(policy: SitePolicy) -> None:
    """Refuse unless rows may leave the site."""
    if not policy.allow_raw_rows:
        raise RefusalError(
            "its policy lets no rows out; it must give its SVMClient "
            "policy=SitePolicy(allow_raw_rows=True) (allow-raw-rows=true in node "
            "config), or the run must use method='sums' or 'private'"
        )


def check_row_share(policy: SitePolicy, share: float, counts_sums: bool) -> None:
    """Refuse a reply that would take the site beyond `max_row_share`.

    Parameters
    ----------
    policy : SitePolicy
        The site's policy.
    share : float
        The share of the site's rows that would have left, with this reply.
    counts_sums : bool
        Whether `share` includes sums, which changes the advice in the refusal.
    """
    if share <= policy.max_row_share:
        return
    cap = f"max_row_share={policy.max_row_share:g} (max-row-share in node config)"
    if counts_sums:
        raise RefusalError(
            f"rows can be rebuilt from sums, and with these it would pass its {cap}; "
            "to accept that, it must set allow_sums (allow-sums=true)"
        )
    raise RefusalError(
        f"answering would disclose more of its rows than its {cap}; it must raise "
        "that, or set allow_sums for a run with method='sums'"
    )


def fewest_in_a_count(policy: SitePolicy) -> int:
    """Return how many rows a category or a class of test rows needs to be shown."""
    return 1 if policy.allow_raw_rows else policy.min_class_rows


def allows_all_rows(policy: SitePolicy) -> bool:
    """Return whether rows may leave, with no cap on their share."""
    return policy.allow_raw_rows and policy.max_row_share == 1


def allows_histograms(policy: SitePolicy) -> bool:
    """Return whether histograms of decision values may leave.

    Without masks, a fine histogram is close to a list of rows, and `max_row_share`
    cannot count it. So a site with a cap sends one only under masks.
    """
    if policy.allow_sums or allows_all_rows(policy):
        return True
    return policy.allow_raw_rows and bool(policy.identity_key)


def check_sums_allowed(policy: SitePolicy) -> None:
    """Refuse unless sums without noise may leave the site."""
    if not allows_sums(policy):
        raise RefusalError(
            "its policy lets no unnoised sums out; it must give its SVMClient "
            "policy=SitePolicy(allow_sums=True) (allow-sums=true in node config), or "
            "the run must use method='private'"
        )


def check_spend(policy: SitePolicy, total_cost: float) -> None:
    """Refuse a total privacy cost, over all runs, that exceeds `max_epsilon`."""
    if policy.max_epsilon is None or policy.delta is None:
        raise RefusalError(
            "its policy has no privacy budget; it must give its SVMClient "
            "policy=SitePolicy(max_epsilon=..., delta=..., ledger=...) (max-epsilon, "
            "delta and ledger in node config)"
        )
    if not total_cost <= affordable_cost(policy.max_epsilon, policy.delta):
        raise RefusalError(
            "this would bring its total to "
            f"epsilon={epsilon_of(total_cost, policy.delta):.4g} at "
            f"delta={policy.delta:g}, beyond its max_epsilon={policy.max_epsilon:g} "
            "(max-epsilon in node config); ask for a smaller epsilon"
        )


def simulated_policy(privacy: Privacy | None) -> SitePolicy:
    """Return the policy of a simulated site: with a budget, exactly that budget."""
    if privacy is None:
        return UNRESTRICTED
    return SitePolicy(
        max_epsilon=privacy.epsilon, delta=privacy.delta, ledger=IN_MEMORY
    )
