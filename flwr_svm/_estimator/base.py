"""The base class of the estimators, whose `fit` simulates a federation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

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
from .._config.privacy import Privacy, listed_names, public_columns, with_named_bounds
from .._config.study import Study
from .._federation.study_rules import categorical_in, people_in, respelt_by
from .._preprocessing.group_column import guess_notes, if_plausible, notes_on_repeats
from .._preprocessing.people import check_groups
from .._preprocessing.preprocessor import as_table, is_table, plain_matrix
from .._preprocessing.table import Table, tidy
from .._privacy.ledger import IN_MEMORY
from .._simulation.in_process import simulate
from .._svm.params import NOVELTY, Params
from .._tasks import TASKS
from .._utils.labels import Labels, as_cells
from .._utils.matrices import dense, is_wide
from .._utils.typing import Array, DPHook, StrPath
from .._utils.validation import (
    NO_WEIGHTS,
    check_dense_size,
    check_features,
    check_weights,
)
from .sites import assign_sites, n_people_at_several_sites, split_by_site
from .support import Support


def model_attribute(name: str) -> property:
    """Return a property that reads a fitted attribute from the estimator's `model_`."""

    def get(self: "BaseFederatedSVM") -> Any:
        check_is_fitted(self, "model_")
        if self._support is None:
            return getattr(self.model_, name)
        return getattr(self._support.expand(self.model_), name)

    return property(get)


class BaseFederatedSVM(BaseEstimator):  # type: ignore[misc]
    """Base class of the federated estimators. See `FederatedSVC` for the parameters.

    A subclass names its task, and the class that `estimator=None` stands for.
    """

    _task: ClassVar[str]
    _default_estimator_class: ClassVar[Any]

    coef_ = model_attribute("coef_")
    dual_coef_ = model_attribute("dual_coef_")
    intercept_ = model_attribute("intercept_")
    n_iter_ = model_attribute("n_iter_")
    n_support_ = model_attribute("n_support_")
    support_vectors_ = model_attribute("support_vectors_")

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
        secure_aggregation: bool | Literal["auto"] = "auto",
        probability: bool = False,
        validation: str | Sequence[str] | None = None,
        subgroups: str | Sequence[str] | None = None,
        importance: bool = False,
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
        self.subgroups = subgroups
        self.importance = importance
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
        groups: Any = None,
    ) -> Self:
        """Split the rows among the sites, and train across them.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows of all sites. With `preprocess`, they may hold text and missing
            values.
        y : array-like of shape (n_samples,)
            Class labels or, in regression, real numbers.
        sites : array-like of shape (n_samples,), default=None
            The name or number of each row's site. None splits the rows at random
            among `n_sites`.
        eval_set : tuple (X_test, y_test), default=None
            Test rows on which the report scores each round.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's factor on `C`. A row of weight zero counts as absent: it has no
            effect on the types of columns, on preprocessing or on the model. Not for
            `method="private"`.
        groups : array-like of shape (n_samples,), default=None
            The id of each row's person. A person's rows share a fold and, in a random
            split, a site; "private" then protects the person. With None, the ids are
            in the study's `group` column, or else in one whose heading names a person.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        study = Study.of(self.study)
        estimator = self._validate_estimator()
        if self.method == "private" and sample_weight is not None:
            raise ValueError(f"{NO_WEIGHTS}.")
        # An array that is given later takes the names that the columns have here.
        self._column_names = list(map(tidy, X.columns)) if is_table(X) else None
        privacy = self._resolve_privacy(study)
        policy = self._resolve_policy(privacy)
        self._takes_tables = self._needs_tables(privacy, study) and not is_wide(X)
        eval_set = self._prepare_eval_set(eval_set, study)

        if y is not None and self._task != NOVELTY:
            column_or_1d(as_cells(y), warn=True)
        notes: list[str] = []
        if groups is None:
            groups, notes = self._find_groups(X, study, privacy)
        if privacy is None:
            X, y = self._validate_training_data(X, y, study)
        else:
            X, y = self._wrap_private_data(X, y, study)
        weights = check_weights(sample_weight, len(X))
        ids = check_groups(groups, len(X))
        row_sites = assign_sites(sites, len(X), self.n_sites, self.random_state, ids)
        n_spread = n_people_at_several_sites(ids, row_sites)
        if n_spread:
            notes.append(
                f"{n_spread:,} id(s) occur at several sites, and count as another "
                "person at each, in folds and for epsilon. If they are the same "
                "people, put each one's rows at one site."
            )

        # Rows of weight zero go before their cells can decide the type of a column.
        positions = np.arange(len(X))
        if weights is not None and not weights.all():
            positions = np.flatnonzero(weights)
            X = X[positions]
            y = y[positions]
            weights = weights[positions]
            ids = None if ids is None else ids[positions]
            row_sites = row_sites[positions]
        if privacy is None and isinstance(X, Table):
            X = self._infer_column_types(X, study)

        resolved = {"estimator": estimator, "privacy": privacy, "study": study}
        options = Options.among(vars(self) | resolved)
        parts = split_by_site(X, y, weights, ids, row_sites)
        log = print if self.verbose else None
        driver = simulate(options, parts, eval_set, policy, self.dp_hook, log)
        self.model_ = driver.model
        self.report_ = driver.report
        self.report_.warnings += notes
        self._support: Support | None = Support.find(
            self.model_, X, y, weights, positions
        )
        return self

    def predict(self, X: Any) -> Array:
        """Predict for each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, with the columns that `fit` was given.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            In regression, the predicted targets. In novelty detection, 1 for an
            inlier and -1 for an outlier.
        """
        return self._call_model("predict", X)

    def set_params(self, **params: Any) -> Self:
        """Set the parameters of this estimator, or of the SVM that it trains.

        Parameters
        ----------
        **params : dict
            Parameters by name. Those of the SVM have the form `estimator__C`, and can
            be set even if `estimator` is None.

        Returns
        -------
        self : object
            This estimator.
        """
        is_nested = any(name.startswith("estimator__") for name in params)
        if is_nested and params.get("estimator", self.estimator) is None:
            params["estimator"] = self._default_estimator_class()
        return super().set_params(**params)  # type: ignore[no-any-return]

    @property
    def best_params_(self) -> dict[str, float]:
        """The parameters that `tune` chose."""
        check_is_fitted(self, "model_")
        if not (self.report_.tuning and self.report_.tuning.best_params):
            raise AttributeError("best_params_ needs tune=True.")
        return self.report_.tuning.best_params

    @property
    def support_(self) -> Array:
        """The positions of the support vectors among the rows given to `fit`."""
        check_is_fitted(self, "model_")
        if self._support is None:
            raise AttributeError(
                "support_ needs a model that is made of the rows as they were given."
            )
        return self._support.positions

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = bool(self.preprocess)
        tags.input_tags.string = bool(self.preprocess)
        tags.non_deterministic = bool(self.dp_hook or self.method == "private")
        return tags

    def _call_model(self, method: str, X: Any) -> Array:
        """Validate `X`, and pass it to a method of `model_`."""
        check_is_fitted(self, "model_")
        if self._takes_tables:
            X = as_table(X, "X", self._column_names)
        else:
            X = self._validate_array(X, reset=False)
        return np.asarray(getattr(self.model_, method)(X))

    def _validate_estimator(self) -> Any:
        """Return the SVM to train, after checking that it is for this class's task."""
        estimator = self.estimator
        if estimator is None:
            estimator = self._default_estimator_class()
        params = Params.from_estimator(estimator)
        if params.task != self._task:
            by_task = {cls._task: cls for cls in BaseFederatedSVM.__subclasses__()}
            raise ValueError(
                f"{type(self).__name__} is for {self._task}, but "
                f"{params.kind.__name__} is for {params.task}. "
                f"Use {by_task[params.task].__name__}."
            )
        return estimator

    def _resolve_privacy(self, study: Study) -> Privacy | None:
        """Return `privacy`, or else the study's, with its bounds by column name."""
        privacy = self.privacy
        is_private = self.method == "private" and TASKS[self._task].has_classes
        if is_private and privacy is None and study:
            privacy = study.privacy()
        if isinstance(privacy, Privacy) and self._column_names:
            privacy = with_named_bounds(privacy, self._column_names)
        return privacy

    def _resolve_policy(self, privacy: Privacy | None) -> SitePolicy:
        """Return `policy`, or else one that allows what the method needs."""
        policy = self.policy or simulated_policy(privacy)
        if getattr(policy, "ledger", None) not in (None, IN_MEMORY):
            raise ValueError(
                "Simulated sites cannot share one ledger file. Use "
                f"ledger={IN_MEMORY!r}."
            )
        return policy

    def _find_groups(
        self, X: Any, study: Study, privacy: Privacy | None
    ) -> tuple[Array | None, list[str]]:
        """Return the ids in a column of `X`, and a note if that column is a guess."""
        if not is_table(X):
            return None, []
        if isinstance(privacy, Privacy):
            people = people_in(study, X, "X", listed_names(privacy))
            notes = guess_notes(as_table(X, "X"), people)
        else:
            people = if_plausible(people_in(study, X, "X"))
            notes = notes_on_repeats(as_table(X, "X"), people)
        return people.ids if people else None, [note.text for note in notes]

    def _needs_tables(self, privacy: Privacy | None, study: Study) -> bool:
        """Tell whether rows must reach the model as named columns, not as a matrix."""
        if isinstance(privacy, Privacy):
            return bool(public_columns(privacy))
        return bool(self.preprocess or (self._column_names and study.reading))

    def _prepare_eval_set(self, eval_set: Any, study: Study) -> Any:
        """Apply the column names and the study to a pair; the server checks it."""
        if not isinstance(eval_set, tuple | list) or len(eval_set) != 2:
            return eval_set
        X, y = eval_set
        if self._takes_tables:
            X = as_table(X, "X of eval_set", self._column_names)
        return respelt_by(study, X, y, "X of eval_set")

    def _validate_training_data(
        self, X: Any, y: Any, study: Study
    ) -> tuple[Table | Array, Labels]:
        """Return a checked matrix or a table not yet typed, and the encoded targets."""
        if is_table(X) or (self.preprocess and not is_wide(X)):
            table = X if is_table(X) else as_table(X, "X")
            table, y = respelt_by(study, table, y, "X")
            rows: Table | Array = as_table(table, "X")
            validate_data(self, X, skip_check_array=True)
        else:
            rows, y = respelt_by(study, self._validate_array(X, reset=True), y, "X")
        targets = TASKS[self._task].targets(y, len(rows), "y")
        check_classification_targets(targets.codes)
        return rows, targets

    def _infer_column_types(self, table: Table, study: Study) -> Table | Array:
        """Type the columns once for all sites. Unnamed numbers become a matrix."""
        from .._preprocessing.cells import typed

        table = replace(typed(table, categorical_in(study, table)), is_part=True)
        if self.preprocess:
            return table
        matrix = check_features(plain_matrix(table))
        return table if hasattr(self, "feature_names_in_") else matrix

    def _wrap_private_data(
        self, X: Any, y: Any, study: Study
    ) -> tuple[Table | Array, Any]:
        """Check only the shapes. The sites impute bad cells, by a public rule."""
        validate_data(self, X, skip_check_array=True)
        if self._takes_tables:
            X = as_table(X, "X")
        else:
            if issparse(X):
                check_dense_size(X.shape, "X")
            X = dense(X)
        X, y = respelt_by(study, X, np.asarray(y, object), "X")
        check_consistent_length(range(len(X)), y)
        return X, y

    def _validate_array(self, X: Any, *, reset: bool) -> Array:
        """Return `X` as a finite matrix, and record or check its columns."""
        X = validate_data(
            self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False
        )
        return check_features(X)
