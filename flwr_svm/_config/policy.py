"""What a site lets out, whatever the server asks."""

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
    """A site's own rules, which no server can loosen. By default nothing may leave.

    Parameters
    ----------
    allow_raw_rows : bool, default=False
        Whether rows may leave, noised or not: the methods "exact" and "pooling".
        This allows sums too.
    allow_sums : bool, default=False
        Whether unnoised sums may leave, without limit: the method "sums", the search
        by sums, and confusion counts. A dishonest server can rebuild rows from them.
    max_row_share : float, default=1.0
        The largest share of its rows that the site discloses in a run. It refuses
        any request that would take it further. Below 1, the client needs `state`.
        Without `allow_sums`, sums count too, as their numbers over the features.
    min_class_rows : int, default=5
        Under "sums", the site leaves out each class of which it has fewer rows.
        If it allows no rows, also such categories, columns and classes of test rows.
    max_epsilon, delta : float, default=None
        The most that all runs of the method "private" may spend together. Without
        them the site refuses that method. The guarantee holds against a dishonest
        server only while rows and sums are not allowed.
    ledger : path, default=None
        The absolute path of the file in which the site records what it has spent;
        one for each data set.
        Required with `max_epsilon`. For a simulation, ":memory:" keeps the record in
        the client's `state`, where it lasts one run.
    send_log : path, default=None
        A file to which the site adds a line of JSON before anything leaves: the time,
        the arrays' names and shapes, and which rows they hold.
    study : path, default=None
        The site's own copy of the study file, which wins over the server's. If it has
        a budget, the site takes part only in "private" runs that ask for no more.
        Against a dishonest server, only `max_epsilon` holds.
    identity_key : path, default=None
        The site's OpenSSH Ed25519 private key, whose public half is in the study's
        `[sites]`. The site then takes part in runs with `secure_aggregation`, and in
        no others. The client needs `state`.
    max_colluding : int, default=1
        The most other sites that may side with the server. The site answers only if
        two more than that take part.

    Examples
    --------
    >>> policy = SitePolicy(max_epsilon=3, delta=1e-5, ledger="/data/site.ledger")
    """

    allow_raw_rows: bool = False
    allow_sums: bool = False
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
        for name in ("allow_raw_rows", "allow_sums"):
            if not isinstance(value := getattr(self, name), bool):  # "false" is true.
                raise ValueError(f"{name} must be True or False; got {value!r}.")
        check_fraction(self.max_row_share, "max_row_share")
        if not isinstance(self.send_log, str | PathLike | None) or self.send_log == "":
            raise ValueError(f"send_log must be a path or None; got {self.send_log!r}.")
        check_count(self.min_class_rows, "min_class_rows")
        check_count(self.max_colluding, "max_colluding", 0)
        if not Study.of(self.study).sites and self.identity_key is not None:
            raise ValueError(
                "identity_key needs study, the site's own copy of a study file that "
                "lists every site's public key under [sites]."
            )
        if (self.max_epsilon, self.delta, self.ledger) != (None, None, None):
            check_budget(self.max_epsilon, self.delta, "max_epsilon")
            if not isinstance(self.ledger, str | PathLike) or not self.ledger:
                raise ValueError(
                    "max_epsilon needs ledger, the path of a file in which the spend "
                    f"outlives the run; got {self.ledger!r}."
                )
            object.__setattr__(self, "ledger", fspath(self.ledger))
            if self.ledger != IN_MEMORY and not Path(self.ledger).is_absolute():
                suggestion = Path(self.ledger).expanduser().absolute()
                raise ValueError(
                    f"ledger must be an absolute path; got {self.ledger!r}. Each "
                    "working directory would get a new ledger, and so a new budget. "
                    f"Give the whole path, such as {str(suggestion)!r}."
                )


# For simulated sites, where one person owns all the data.
UNRESTRICTED = SitePolicy(allow_raw_rows=True)


def in_force(policy: SitePolicy) -> str:
    """List every rule, so that one that never arrived shows as its default."""
    return ", ".join(f"{it.name}={getattr(policy, it.name)}" for it in fields(policy))


def within_study(policy: SitePolicy, study: Study) -> SitePolicy:
    """Return the policy for training rows: under a study's budget, only noisy sums."""
    if not study.has_budget:
        return policy
    return replace(policy, allow_raw_rows=False, allow_sums=False)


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
    if not policy.allow_raw_rows:
        raise RefusalError(
            "its policy lets no rows out; it must give its SVMClient "
            "policy=SitePolicy(allow_raw_rows=True) (allow-raw-rows=true in node "
            "config), or the run must use method='sums' or 'private'"
        )


def check_row_share(policy: SitePolicy, share: float, counts_sums: bool) -> None:
    """Refuse to go on if this share of the site's rows would then have left."""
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


def allows_sums(policy: SitePolicy) -> bool:
    return policy.allow_sums or policy.allow_raw_rows


def allows_all_rows(policy: SitePolicy) -> bool:
    return policy.allow_raw_rows and policy.max_row_share == 1


def allows_histograms(policy: SitePolicy) -> bool:
    """Unmasked, a fine one is close to a list of rows, and no cap could count it."""
    if policy.allow_sums:
        return True
    return policy.allow_raw_rows and (
        policy.max_row_share == 1 or bool(policy.identity_key)
    )


def check_sums_allowed(policy: SitePolicy) -> None:
    if not allows_sums(policy):
        raise RefusalError(
            "its policy lets no unnoised sums out; it must give its SVMClient "
            "policy=SitePolicy(allow_sums=True) (allow-sums=true in node config), or "
            "the run must use method='private'"
        )


def check_spend(policy: SitePolicy, total_cost: float) -> None:
    """Refuse to go on if the site would then have spent more than its cap."""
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
