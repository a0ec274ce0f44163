"""What the estimators share: the federation in one process, behind `fit`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from .._config.options import Options
from .._config.policy import SitePolicy, simulated_policy
from .._config.privacy import Privacy, public_columns, with_named_bounds
from .._config.study import Study
from .._preprocessing.preprocessor import as_table, is_table, plain_matrix
from .._preprocessing.table import Table, tidy
from .._privacy.ledger import IN_MEMORY
from .._simulation.in_process import simulate
from .._simulation.splits import iid_split, site_name
from .._federation.study_rules import categorical_in, respelt_by
from .._svm.params import NOVELTY, Params
from .._tasks import TASKS
from .._utils.labels import as_cells
from .._utils.matrices import is_wide
from .._utils.typing import Array, DPHook, StrPath
from .._utils.validation import (
    NO_WEIGHTS,
    check_count,
    check_dense_size,
    check_features,
    check_weights,
)
from .support import Support


def of_model(name: str) -> property:
    def get(self: "Federated") -> Any:
        check_is_fitted(self, "model_")
        model = self._support.spread(self.model_) if self._support else self.model_
        return getattr(model, name)

    return property(get)


class Federated(BaseEstimator):  # type: ignore[misc]
    _task: ClassVar[str]
    _default: ClassVar[Any]  # the estimator's class for which None stands

    coef_, intercept_, n_iter_ = map(of_model, ("coef_", "intercept_", "n_iter_"))
    support_vectors_, dual_coef_, n_support_ = map(
        of_model, ("support_vectors_", "dual_coef_", "n_support_")
    )

    def __init__(
        self,
        estimator: Any = None,
        *,
        method: str = "exact",
        tune: Any = False,
        privacy: Privacy | None = None,
        study: StrPath | None = None,
        n_sites: int = 5,
        preprocess: bool = False,
        max_rounds: int | None = None,
        max_pool_size: int | None = None,
        n_landmarks: int | None = None,
        secure_aggregation: bool = False,
        probability: bool = False,
        validation: str | Sequence[str] | None = None,
        positive: Any = None,
        dp_hook: DPHook | None = None,
        policy: SitePolicy | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.tune = tune
        self.privacy = privacy
        self.study = study
        self.n_sites = n_sites
        self.preprocess = preprocess
        self.max_rounds = max_rounds
        self.max_pool_size = max_pool_size
        self.n_landmarks = n_landmarks
        self.secure_aggregation = secure_aggregation
        self.probability = probability
        self.validation = validation
        self.positive = positive
        self.dp_hook = dp_hook
        self.policy = policy
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        sites: Any = None,
        eval_set: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Train across the sites.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows of all sites.
        y : array-like of shape (n_samples,)
            Their labels or targets.
        sites : array-like of shape (n_samples,), default=None
            The name or number of each row's site.
        eval_set : tuple (X_test, y_test), default=None
            Test rows on which the report scores each round.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's factor on `C`. A row of weight zero counts as absent, and
            nothing of it leaves its site.

        Returns
        -------
        self
        """
        study, privacy, task = Study.of(self.study), self.privacy, TASKS[self._task]
        estimator = self._checked_estimator()
        if self.method == "private" and sample_weight is not None:
            raise ValueError(f"{NO_WEIGHTS}.")
        if self.method == "private" and task.has_classes and privacy is None and study:
            privacy = study.privacy()
        # Later arrays take the names that the columns had here.
        self._names = list(map(tidy, X.columns)) if is_table(X) else None
        if isinstance(privacy, Privacy) and self._names:
            privacy = with_named_bounds(privacy, self._names)
        self._takes_tables = bool(
            public_columns(privacy)
            if isinstance(privacy, Privacy)
            else self.preprocess or (self._names and study.reading)
        )
        self._takes_tables &= not is_wide(X)
        if self._takes_tables and isinstance(eval_set, tuple) and len(eval_set) == 2:
            eval_set = as_table(eval_set[0], "X of eval_set", self._names), eval_set[1]
        policy = self.policy or simulated_policy(privacy)
        if getattr(policy, "ledger", None) not in (None, IN_MEMORY):
            raise ValueError(
                "Simulated sites cannot share one ledger file. Use "
                f"ledger={IN_MEMORY!r}."
            )
        if y is not None and task.name != NOVELTY:
            column_or_1d(as_cells(y), warn=True)
        if isinstance(eval_set, tuple | list) and len(eval_set) == 2:
            eval_set = respelt_by(study, eval_set[0], eval_set[1], "X of eval_set")
        if privacy is None:
            X, y = self._training_rows(X, y, study)
            y = task.targets(y, len(X), "y")
            check_classification_targets(y.codes)
        else:
            X, y = respelt_by(
                study, self._unchecked_rows(X), np.asarray(y, object), "X"
            )
            check_consistent_length(range(len(X)), y)
        weights = check_weights(sample_weight, len(X))
        parts = [
            (name, X[rows], y[rows], None if weights is None else weights[rows])
            for name, rows in self._rows_by_site(sites, len(X))
        ]
        options = Options.among(
            vars(self) | {"estimator": estimator, "privacy": privacy, "study": study}
        )
        log = print if self.verbose else None
        driver = simulate(options, parts, eval_set, policy, self.dp_hook, log)
        self.model_, self.report_ = driver.model, driver.report
        self._support: Support | None = Support.of(self.model_, X, y, weights)
        return self

    def _checked_estimator(self) -> Any:
        estimator = self._default() if self.estimator is None else self.estimator
        params = Params.from_estimator(estimator)
        if params.task != self._task:
            owner = next(
                it for it in Federated.__subclasses__() if it._task == params.task
            )
            raise ValueError(
                f"{type(self).__name__} is for {self._task}, but "
                f"{params.kind.__name__} is for {params.task}. Use {owner.__name__}."
            )
        return estimator

    def set_params(self, **params: Any) -> Self:
        """Set parameters, including those of the estimator for which None stands."""
        is_nested = any(name.startswith("estimator__") for name in params)
        if is_nested and params.get("estimator", self.estimator) is None:
            params["estimator"] = self._default()
        return super().set_params(**params)  # type: ignore[no-any-return]

    @property
    def best_params_(self) -> dict[str, float]:
        check_is_fitted(self, "model_")
        if not (self.report_.tuning and self.report_.tuning.best_params):
            raise AttributeError("best_params_ needs tune=True.")
        return self.report_.tuning.best_params

    @property
    def support_(self) -> Array:
        check_is_fitted(self, "model_")
        if self._support is None:
            raise AttributeError(
                "support_ needs a model that is made of the rows as they were given."
            )
        return self._support.indices

    def predict(self, X: Any) -> Array:
        """Predict as the estimator does."""
        return self._ask("predict", X)

    def _ask(self, method: str, X: Any) -> Array:
        check_is_fitted(self, "model_")
        return np.asarray(getattr(self.model_, method)(self._check_rows(X)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = tags.input_tags.string = bool(self.preprocess)
        tags.non_deterministic = bool(self.dp_hook or self.method == "private")
        return tags

    def _training_rows(self, X: Any, y: Any, study: Study) -> tuple[Table | Array, Any]:
        """Return a typed table if the columns have or need names, or else an array."""
        if is_wide(X) or (not self.preprocess and not is_table(X)):
            return respelt_by(study, self._check_array(X, reset=True), y, "X")
        from .._preprocessing.cells import typed

        table, y = respelt_by(study, X if is_table(X) else as_table(X, "X"), y, "X")
        table = as_table(table, "X")
        table = replace(typed(table, categorical_in(study, table)), is_part=True)
        validate_data(self, X, skip_check_array=True)
        if self.preprocess:
            return table, y
        matrix = check_features(plain_matrix(table))
        return table if hasattr(self, "feature_names_in_") else matrix, y

    def _check_rows(self, X: Any) -> Any:
        return (
            as_table(X, "X", self._names)
            if self._takes_tables
            else self._check_array(X)
        )

    def _unchecked_rows(self, X: Any) -> Table | Array:
        """Leave bad cells to the sites, which impute them by a public rule."""
        validate_data(self, X, skip_check_array=True)
        if self._takes_tables:
            return as_table(X, "X")
        if issparse(X):
            check_dense_size(X.shape, "X")
        return np.asarray(X.toarray() if issparse(X) else X)

    def _check_array(self, X: Any, reset: bool = False) -> Array:
        return check_features(
            validate_data(
                self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False
            )
        )

    def _rows_by_site(self, sites: Any, n_rows: int) -> Iterator[tuple[str, Array]]:
        if sites is None:
            n_sites = check_count(self.n_sites, "n_sites")
            codes = iid_split(n_rows, n_sites, self.random_state)
            names = [site_name(index, n_sites) for index in range(n_sites)]
        else:
            sites = np.asarray(sites)
            if sites.shape != (n_rows,):
                raise ValueError(
                    f"sites has shape {sites.shape}, but must name the site of each "
                    f"of the {n_rows} rows. For a random split, set n_sites instead."
                )
            if sites.dtype.kind == "f" and (sites[np.isfinite(sites)] % 1).any():
                raise ValueError(
                    "sites holds fractions, but must name or number each row's site. "
                    "The third argument of fit is sites: pass weights as "
                    "sample_weight=..., or convert these names to strings."
                )
            unique, codes = np.unique(sites.astype(str), return_inverse=True)
            names = unique.tolist()
            if missing := {"nan", "None", "<NA>", "NaT", ""}.intersection(names):
                raise ValueError(
                    f"sites holds the missing value {min(missing)!r}, but every row "
                    "needs a site. Name it, or drop those rows."
                )
        ends = np.cumsum(np.bincount(codes, minlength=len(names)))
        groups = np.split(np.argsort(codes, kind="stable"), ends[:-1])
        return zip(names, groups, strict=True)
