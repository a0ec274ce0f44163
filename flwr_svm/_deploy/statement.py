"""What a site agrees to, in words for its data protection officer.

Names and values from the invitation are shown in quotes, so that none can pass for a
sentence of the statement.
"""

import textwrap
from collections.abc import Iterable, Mapping
from math import ceil

from .._config.options import config_key
from .._config.study import as_toml_text
from .._federation.query import Sends
from .._preprocessing.table import Table
from .._privacy.accounting import affordable_cost, epsilon_of
from .._report.text import format_bytes
from .._svm.params import CLASSIFICATION, NOVELTY, REGRESSION
from .._version import __version__
from . import certificates
from .invited_site import InvitedSite
from .member import Member

_WIDTH = 88
_AIMS = {
    CLASSIFICATION: "predicts the column {label!r}",
    REGRESSION: "predicts the number in the column {label!r}",
    NOVELTY: "tells unusual rows from usual ones",
}
_SCORES = "counts of right and wrong predictions, and histograms of the model's output"
_POLICY_TERMS = (
    "allow_sums",
    "allow_site_scores",
    "max_row_share",
    "min_class_rows",
    "max_colluding",
)
_TO_FILL_IN = (
    "Purpose of the study",
    "Coordinator's institution",
    "Fingerprint compared with",
    "Approved by",
    "Date and signature",
)


def statement(member: Member, site: InvitedSite) -> str:
    """Return the statement for one site and one invitation."""
    sections = {
        "The study": _study(member),
        "The data": _data(member, site),
        "What leaves this site": _what_leaves(member),
        "Who sees it": _who_sees(member),
        "What is promised": _promises(member, site),
        "What is not promised": _limits(member, site),
        "Where it is kept": _where_kept(member),
        "How to withdraw": _withdrawal(member),
    }
    lines = [
        f"Statement for the site {member.name!r}",
        f"Fingerprint of the invitation: {member.invitation.fingerprint}",
    ]
    for heading, points in sections.items():
        lines += ["", heading]
        for point in points:
            lines += textwrap.wrap(
                point,
                _WIDTH,
                initial_indent="  - ",
                subsequent_indent="    ",
                break_long_words=False,
                break_on_hyphens=False,
            )
    return "\n".join(lines) + "\n"


def own_terms(member: Member, site: InvitedSite) -> dict[str, str]:
    """Return, by name, the terms of the statement that the invitation does not fix."""
    config = member.config
    policy = config.policy
    reader = member.reader
    terms = {
        "site": repr(member.name),
        "table": repr(str(member.table.resolve())),
        "columns": _columns(member, site.table),
        "drop": repr(sorted(set(config.own_drops))),
        "names": repr(list(reader.names)),
        "weight": repr(reader.weight),
    }
    if isinstance(reader.sheet, Mapping):
        terms["sheet"] = repr(reader.sheet.get(member.table, reader.sheet.get(None)))
    else:
        terms["sheet"] = repr(reader.sheet)
    if site.table.people:
        terms["group"] = _named([site.table.people.column], site.table)
    if config.test_path and site.test_table is not None:
        terms["test table"] = repr(str(config.test_path.resolve()))
        terms["test columns"] = _columns(member, site.test_table)
    for name in _POLICY_TERMS:
        value = getattr(policy, name)
        text = as_toml_text(value) if isinstance(value, bool) else f"{value:.15g}"
        terms[config_key(name)] = text
    if member.allowance:  # The policy's own max_epsilon moves with what is spent.
        terms["max-epsilon"] = f"{member.allowance.max_epsilon:.15g}"
        terms["delta"] = f"{member.allowance.delta:.15g}"
    return terms


def signable(text: str) -> str:
    """Return a statement with lines for what only its signer can know."""
    lines = [f"\n{name + ':':28}".ljust(_WIDTH, "_") for name in _TO_FILL_IN]
    return "\n".join([text, *lines, ""])


def closing_line(member: Member, site: InvitedSite) -> str:
    """Set what has left the site, by its send log and ledger, against its consent."""
    sent = member.folder.sent()
    left = f"{sent.n_replies:,} replies ({format_bytes(sent.n_bytes)})"
    left += f" with {len(sent.rows):,} of its {len(site.table):,} rows"
    masked = "masked " if member.invitation.is_masked else ""
    agreed = f"{masked}sums, and no rows"
    if member.allowance:
        left += f", at epsilon {member.allowance.spent_by_study:.3g}"
        epsilon = member.invitation.study.epsilon
        agreed = f"{masked}sums with noise up to epsilon {epsilon:g}, and no rows"
    elif member.sends is Sends.ROWS:
        agreed = f"raw rows, up to {_row_limit(member)}"
    return f"Left this site: {left}. Agreed: {agreed}."


def _study(member: Member) -> list[str]:
    invitation = member.invitation
    sites = ", ".join(map(repr, invitation.study.sites))
    aim = _AIMS[invitation.task].format(label=invitation.study.label)
    options = ", ".join(
        f"{key} = {value!r}" for key, value in invitation.options.items()
    )
    end = certificates.expiry(invitation.certificate)
    return [
        f"The sites {sites} together train one model, a "
        f"support vector machine that {aim}.",
        f"The coordinator runs the server at {invitation.address}. The invitation does "
        "not prove who that is, and says nothing of what the model will be used for. "
        f"It runs out on {end:%Y-%m-%d}.",
        f"Its options are: {options}.",
        "Before you agree, compare the fingerprint with each other site, by a way that "
        "does not pass through the coordinator. Only that shows that the sites are "
        "real, and have the same terms.",
    ]


def _data(member: Member, site: InvitedSite) -> list[str]:
    table = site.table
    study = member.invitation.study
    use = "only to score the finished model" if member.is_validator else "for training"
    points = [f"The {len(table):,} rows of {str(member.table)!r} are used {use}."]
    if member.config.test_path and not member.is_validator:
        points.append(f"The rows of {str(member.config.test_path)!r} score the model.")
    if member.invitation.holds_out and not member.is_validator:
        points.append("About a fifth of them are set aside, to score the model.")
    columns = _columns(member, table)
    weight = member.reader.weight
    if weight:
        columns += f", with the weights in {_named([weight], table)}"
    points.append(f"The columns in use are {columns}. No other column's cells leave.")
    test = None if member.is_validator else site.test_table
    if test is not None and (test.original_names or table.original_names):
        points.append(f"In the test rows they are {_columns(member, test)}.")
    for column, spellings in study.values.items():
        readings = [f"{others!r} as {value!r}" for value, others in spellings.items()]
        points.append(
            f"In the column {_named([column], table)}, the study reads "
            f"{'; '.join(readings)}."
        )
    if table.people:
        column = _named([table.people.column], table)
        points.append(f"The column {column} says whose each row is. It stays here.")
    return points


def _columns(member: Member, table: Table) -> str:
    """Name the features and the label, each also as the file does."""
    study = member.invitation.study
    if table.is_sparse:
        columns = "all the numbered columns"
        renamed = [name for name in table.columns if table.origin(name)]
        if renamed:
            columns += f", among them {_named(renamed, table)}"
    elif member.allowance:
        columns = _named(study.feature_names, table)
    else:
        columns = _named(table.columns, table)
    # A novelty detector is trained without the label, but scored with it.
    if member.invitation.task != NOVELTY or table.label:
        columns += f", and the label {_named([member.reader.label], table)}"
    return columns


def _what_leaves(member: Member) -> list[str]:
    is_masked = member.invitation.is_masked
    points = _content(member)
    if is_masked:
        points.append(
            "Every sum is masked: alone it looks like random numbers, and only the "
            "total over all sites can be read. This site refuses to send one unmasked."
        )
    elif member.sends is not Sends.ROWS:
        points.append("The sums are NOT masked: the server reads this site's own.")
    if is_masked and member.config.policy.allow_site_scores:
        points.append("By your own setting, this site's scores leave unmasked as well.")
    if not member.allowance:
        points.append(_small_groups(member))
    columns = "the columns' names and units, a checksum of the table"
    if member.allowance:
        columns = "the number of columns"
    points.append(
        "The server also learns the site's name, public keys and network address, "
        f"{columns}, the time that each reply takes, and the reason for any refusal, "
        "which quotes no cell."
    )
    return points


def _small_groups(member: Member) -> str:
    n_rows = member.config.policy.min_class_rows
    setting = f"This site has min-class-rows = {n_rows}."
    if member.sends is Sends.ROWS:
        return f"{setting} That holds back no raw row."
    if member.is_validator:
        return setting
    if member.invitation.is_masked:
        return f"{setting} The server is to leave out a class whose total is smaller."
    return f"{setting} A class with fewer rows here is left out."


def _content(member: Member) -> list[str]:
    statistics = (
        "the size of each class, each category's name and size, each column's mean and "
        "variance"
    )
    if member.is_validator:
        return [f"No rows. Only {_SCORES}."]
    if member.sends is Sends.ROWS:
        return [
            "RAW ROWS: the exact values and the label of each row that the training "
            "needs, and its position in the table. That is often most of the rows, and "
            f"can be {_row_limit(member)}.",
            f"Sums over the rows, such as {statistics}, {_SCORES}.",
        ]
    if member.sends is Sends.SUMS:
        return [
            f"No rows. Sums over the rows, such as {statistics}, {_SCORES}.",
            "In each round of training, sums of the model's losses and gradients, with "
            "a little noise.",
        ]
    return [
        "No rows, and no exact count. Only sums over the rows, with random noise that "
        "is added here, before they leave."
    ]


def _who_sees(member: Member) -> list[str]:
    points = [
        "Whoever controls the server sees what leaves. This site sends to no other "
        "address, and encrypts all that it sends (TLS).",
    ]
    if member.sends is Sends.ROWS:
        points.append(
            "The model contains many of the rows. So the other sites get those rows, "
            "and so does anyone who is later given the model."
        )
    else:
        points.append(
            "The other sites get the model, its drafts, and what the server works out "
            "from the totals. The coordinator also gets a report with the scores."
        )
    return points


def _promises(member: Member, site: InvitedSite) -> list[str]:
    invitation = member.invitation
    points = [
        f"Only the installed flwr-svm {__version__} runs here, and no code from the "
        "server. It refuses a request for another method, label or budget.",
        f"Each reply is listed in {str(member.folder.send_log)!r} before it leaves.",
    ]
    if invitation.is_masked:
        points.append(
            "The server cannot read this site's sums apart from the total, as long as "
            "the fingerprints agree and it has the help of no more than "
            f"{member.config.policy.max_colluding} of the other sites."
        )
    allowance = member.allowance
    if allowance:
        study = invitation.study
        unit = "person" if site.table.people else "row"
        points += [
            f"Differential privacy for each {unit}, with epsilon = {study.epsilon:g} "
            f"and delta = {study.delta:g}, whatever the server asks. This limits how "
            f"much the presence of any one {unit} can change what others see; a "
            "smaller epsilon protects more.",
            f"All studies with this key together stay within epsilon = "
            f"{allowance.max_epsilon:g}, at delta = {allowance.delta:g}. Others have "
            f"spent {allowance.spent_by_others:.3g} so far.",
        ]
    return points


def _limits(member: Member, site: InvitedSite) -> list[str]:
    if member.allowance:
        points = _limits_of_noise(member, site)
    elif member.sends is Sends.ROWS:
        points = [
            "The rows are not anonymous: a person may be recognised by their values. "
            "Treat this as a transfer of personal data.",
            "A dishonest server can make every row look needed, and can work rows out "
            "from sums.",
        ]
    else:
        points = [
            "Sums are not anonymous. Counts, means and variances are exact, and so are "
            "the histograms and sums of errors for validation, calibration and scores. "
            "Only some sums for training and tuning have noise, and it gives no formal "
            "guarantee. Sums can betray a value, or that a known person took part, "
            "above all in small tables or rare classes.",
            "A dishonest server can choose its questions so as to rebuild single rows, "
            "even under masks. Agree only if you trust the coordinator.",
        ]
    if member.sends is Sends.ROWS and member.config.policy.max_row_share < 1:
        points.append(
            "If join is restarted, its limit on rows takes the server's word for how "
            "many have left. The send log has the true number."
        )
    if not member.invitation.is_masked:
        points.append("Without masks, this site cannot check which others take part.")
    points.append(
        "This program cannot control what the coordinator or the other sites do with "
        "what they get. That needs a contract."
    )
    return points


def _limits_of_noise(member: Member, site: InvitedSite) -> list[str]:
    privacy = member.invitation.study.privacy()
    points = ["A person who is at several sites is protected less."]
    if not site.table.people:
        points.append("So is one with several rows, as no column says whose they are.")
    points.append("The time that a reply takes may hint at the number of rows.")
    if member.invitation.is_masked:
        n_sites = len(member.invitation.study.sites)
        n_sharing = n_sites - member.config.policy.max_colluding
        cost = n_sharing * affordable_cost(privacy.epsilon, privacy.delta)
        worst = ceil(epsilon_of(cost, privacy.delta) * 100) / 100
        points.append(
            "The sites share the noise. If more of them help the server than is "
            f"allowed for above, epsilon can be as high as {worst:g}."
        )
    points.append(
        "The guarantee does not cover what has left these data in other ways: under "
        "another key, or by a method without noise."
    )
    return points


def _where_kept(member: Member) -> list[str]:
    kept = "what it has learnt"
    if member.sends is Sends.ROWS:
        kept = "the rows that it has received"
    records = (
        f"Some records, with no rows, lie beside the key {str(member.key_file)!r}."
    )
    if member.allowance:
        records = (
            f"The ledger {str(member.allowance.ledger)!r} records the epsilon that is "
            "spent. Keep it, and the files beside the key, for as long as the data."
        )
    return [
        "A server that runs this program unchanged holds the replies in memory. On "
        f"disk it keeps a checkpoint with {kept}, which it deletes once the study has "
        "finished. The model and the report stay, with no time limit.",
        f"Here, {str(member.folder.path)!r} gets this statement, the time of consent, "
        "the list of replies, the model and this site's own scores.",
        records,
    ]


def _withdrawal(member: Member) -> list[str]:
    return [
        "Press Ctrl-C at any time, and nothing more leaves. A server that runs this "
        "program unchanged does not go on without this site.",
        "What has left cannot be called back. Ask the coordinator to delete the "
        "study's folder and, if it has finished, the other sites to delete the model.",
        "To withdraw one person, do the same, and remove their rows before a new "
        "study.",
    ]


def _row_limit(member: Member) -> str:
    share = member.config.policy.max_row_share
    return "all of them" if share == 1 else f"{100 * share:g}% of them"


def _named(columns: Iterable[str], table: Table) -> str:
    return ", ".join(repr(name) + table.origin(name) for name in columns)
