"""The base classes of all that a server can ask of a site.

A query is a frozen dataclass. Defining one registers it under its name, and a site
decodes only what is registered. The site's gate goes by the base class.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any, ClassVar

from .._metrics.base import Scores
from .._protocol.codec import ArrayOf
from .._protocol.message import MalformedError, Message, RefusalError
from .._protocol.spec import Spec
from .._svm.rows import Rows
from .._utils.typing import Array
from .local import LocalData

MAX_FOLDS = 1000
_REGISTRY: dict[str, type["Query"]] = {}


class Sends(StrEnum):
    """What a site's policy must allow for a reply to leave."""

    ROWS = "rows"
    SUMS = "sums"
    NOISY_SUMS = "noisy sums"


@dataclass(frozen=True)
class Folds:
    """How many stratified folds each site is to assign its rows to."""

    n_folds: int
    classes: Annotated[Array, ArrayOf(None)]

    def __post_init__(self) -> None:
        if not 2 <= self.n_folds <= MAX_FOLDS:
            raise MalformedError("it asks for too few folds, or too many")


@dataclass(frozen=True)
class Query:
    """Anything that a site can be asked.

    Parameters
    ----------
    folds : Folds, default=None
        The folds that `LocalData.assign_folds` is to give, if the query needs any.
    """

    folds: Folds | None = field(default=None, kw_only=True)

    # Whether a site that has a `dp_hook`, and so sends nothing exact, may answer.
    accepts_dp_hook: ClassVar[bool] = False

    @property
    def sends_histograms(self) -> bool:
        """Whether the reply is close to a list of the rows' scores."""
        return False

    def __init_subclass__(cls) -> None:
        assert cls.__name__ not in _REGISTRY, f"two queries are named {cls.__name__}"
        _REGISTRY[cls.__name__] = cls


def query_class(name: str) -> type[Query]:
    """Return the registered query of this name, or refuse."""
    if name not in _REGISTRY:
        raise RefusalError(f"it does not know the query {name[:100]!r}")
    return _REGISTRY[name]


@dataclass(frozen=True)
class SumQuery(Query, ABC):
    """Sums over a site's rows, which the gate masks if the run has masks."""

    group: ClassVar[str] = "training"  # or "test": the rows that it is about
    is_capped: ClassVar[bool] = True  # whether it counts against `max_row_share`

    @property
    def sends(self) -> Sends:
        """With `ROWS`, it sees the distinct rows of every class, as `RowQuery` does."""
        return Sends.SUMS

    @property
    def is_maskable(self) -> bool:
        """False if even the total would tell of one site."""
        return True

    @abstractmethod
    def reply_spec(self) -> Spec:
        """Return the names, shapes and bounds of the sums, for both sides."""

    @abstractmethod
    def compute(self, data: LocalData) -> Message:
        """Return the sums of one site, by name."""

    def metrics(self, sums: Message) -> tuple[float, dict[str, float]]:
        """Return a loss and scores for Flower's history, from unmasked sums alone."""
        return 0.0, {}

    def own_scores(self, data: LocalData) -> dict[str, Scores]:
        """Return the scores on this site's rows alone, by source, such as "cv".

        The gate asks for them under masks, where the server cannot work them out. It
        logs them, and lets them out only with `allow_site_scores`.
        """
        return {}


@dataclass(frozen=True)
class SiteQuery(SumQuery):
    """Figures that the server reads site by site. A site with masks refuses them."""

    @property
    def is_maskable(self) -> bool:
        return False


@dataclass(frozen=True)
class PerturbedSumQuery(SumQuery, ABC):
    """Sums to which rows could be fitted, so that the gate adds light noise.

    The gate puts "variances" in the reply: that of its noise in each sum, in the order
    of `deviations`. The spec must list it.
    """

    @abstractmethod
    def deviations(self, data: LocalData) -> Mapping[str, float]:
        """Return the noise that each sum needs, by the size of the rows' terms.

        It must follow from the site's own figures, so that no request can lower it.
        """


@dataclass(frozen=True)
class NoisySumQuery(Query, ABC):
    """Sums of bounded sensitivity, which the gate pays for and adds noise to.

    Parameters
    ----------
    classes : ndarray of shape (n_classes,)
        The public classes. A row of another one counts for nothing.
    """

    classes: Annotated[Array, ArrayOf("n_classes")]

    is_first: ClassVar[bool] = False  # of a run; the site then logs its unusable cells

    @property
    @abstractmethod
    def n_features(self) -> int:
        """The number of features that the rows must have."""

    @abstractmethod
    def reply_spec(self) -> Spec:
        """Return the names and shapes of the sums, for both sides."""

    @abstractmethod
    def sensitivities(self) -> Mapping[str, float]:
        """Return how far, in length, adding or removing a row can move each sum."""

    @abstractmethod
    def compute(self, rows: Rows) -> Message:
        """Return the true sums over some rows. No row may cause an error."""


@dataclass(frozen=True)
class NoisyHoldoutQuery(NoisySumQuery, ABC):
    """Noisy sums over the held-out people, which a site gives once in a run.

    No other query of the run sees those people, so a site pays the larger of this cost
    and the training's, and not their sum.
    """


@dataclass(frozen=True)
class Selection:
    """The rows that a `RowQuery` chose. Only the gate copies them."""

    ids: Array  # indices among the site's distinct rows
    figures: Message = field(default_factory=dict)
    echoed: Rows | None = None  # rows of the query itself, which go back


@dataclass(frozen=True)
class RowQuery(Query, ABC):
    """A choice among a site's distinct rows."""

    @abstractmethod
    def select(self, data: LocalData) -> Selection:
        """Choose the rows to send."""

    @abstractmethod
    def max_rows(self, n_ids: int) -> int:
        """Return the most rows in an honest reply that names so many of its own."""

    def reply_spec(self, n_ids: int) -> Spec:
        """Return the names and shapes of the figures beside the rows."""
        return {}


@dataclass(frozen=True)
class Upload:
    """A site's reply to a `RowQuery`: its own rows first, then any that it echoes."""

    ids: Array
    rows: Rows
    figures: dict[str, Any] = field(default_factory=dict)
