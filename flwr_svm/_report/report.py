"""The public `Report`, and its files."""

import json
import reprlib
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Self

from .._utils.files import replacing
from .._utils.typing import StrPath
from .fields import ReportFields
from .score_table import score_frame
from .text import note_lines, summary

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 3


class Report(ReportFields):
    """The account of a run: how it ended, what left the sites, and the model's scores.

    Estimators and strategies give one as `report_`. It holds no rows, and printing it
    gives a summary. In a notebook it shows as the page that `save_html` writes.

    Attributes
    ----------
    method : str
        The method of training, or "evaluation" if a saved model was only scored.
    task : {"classification", "regression", "novelty detection"} or None
        None in a report of format 1 or 2.
    status : str
        A sentence on how the run ended.
    privacy : str
        A sentence on what left the sites.
    converged : bool
        Whether the method met its stopping rule.
    certified : bool
        Whether the sites confirmed that the model is the one that central training
        gives. Only "exact" can be certified.
    rounds : int
        The number of rounds, set-up included.
    n_sites : int or None
        The sites that took part in training. None if a saved model was only scored.
    n_rows : int or None
        The training rows of the sites that took part. None with "private".
    cohort : dict of str to dict
        For each column of the training rows: "mean" and "std" (with `ddof=1`) of its
        numbers, or "counts" and "shares" of all rows by category; "n_rows", "n_missing"
        and "missing_share"; and without masks the same by site, under "sites". A count
        under `min_count`, besides 0, is None, as is any that would give it by one
        subtraction. Empty with "private", and if set-up told nothing of single columns.
    outcome : dict
        The same for the classes, or for a regressor's target.
    min_count : int or None
        The `min_class_rows` by which those two hide small counts.
    rows_disclosed : int
        The distinct rows that left their site, with or without noise.
    rows_sent : int
        The rows in all replies, repeats included.
    bytes_up, bytes_down : int
        The size of the arrays sent to the server, and from it.
    epsilon, delta : float or None
        The differential privacy of the run. None unless a formal guarantee holds.
    privacy_unit : {"row", "person"} or None
        What that guarantee protects. None stands for "row".
    warnings : list of str
        Notes on the run, such as on what sites withheld, or on tables that differ.
    metrics : dict of str to float, or None
        The scores on test rows by name, such as "accuracy", "roc_auc" or "rmse". None
        without test rows. A score that is undefined is None.
    intervals : dict of str to (float, float)
        The 95% interval of each of `metrics` that has one.
    undefined : dict of str to str
        For each of `metrics` that is None, the reason.
    n_test_rows : int or None
        The number of test rows.
    positive : label or None
        The class that sensitivity, precision and the curves refer to. None if they are
        means over several classes, and in regression.
    confusion : dict or None
        On test rows: "labels", of shape (n_classes,), and "counts", of shape
        (n_classes, n_classes), by true and then predicted class. Both are lists.
    curves : dict
        Those of "roc", "precision_recall", "calibration" and "agreement" that apply,
        each with lists "x" and "y" by class, and for "calibration" the intervals' "low"
        and "high"; for two classes, "thresholds" and, with probabilities, the lines of
        "net_benefit"; and "source", which is "test", "holdout" or "cv".
    validation : dict
        For each kind of `validation`, its scores with "intervals", "undefined" and
        "n_rows": overall for "holdout" and "cv", which have each site's under "sites",
        and by site for the other kinds.
    n_folds : int or None
        The number of folds of any cross-validation.
    is_nested : bool or None
        Whether, after a search, each fold was scored with the candidate that was best
        on the other folds.
    folds_by_person : bool or None
        Whether a person's rows were kept together, in folds and in the held-out part.
        None if no rows were held out.
    subgroups : dict of str to dict
        By column and then by category, scores in the form of those in `validation`.
    importance : dict of str to float
        By column, how much worse `importance_score` gets when the column is shuffled.
    importance_score : str or None
        That score's name, such as "roc_auc".
    subgroup_source, importance_source : {"test", "holdout", "cv"} or None
        The rows on which `subgroups` and `importance` were measured.
    weights : dict of str to dict
        With the linear kernel, the largest weights by feature, by pair of classes.
    n_landmarks : int or None
        The number of landmarks of "sums" with the rbf kernel.
    kernel_explained : float or None
        The share of the kernel, k(x, x), that those landmarks explain.
    tuning : object or None
        The search, with `method`, `scoring`, `cv`, `best_params`, `best_score` and
        `candidates`. Each candidate has `params`, `score` and `pruned_in`.
    secure_aggregation : object or None
        What was `masked`, with `n_sites`, `max_colluding`, the `roster`'s
        fingerprint, and the sites that sent their `own_scores`.
    settings, versions : dict
        The options and the versions of packages, to repeat the run.
    failed_sites : dict of str to str
        Each site that ever failed, with its latest reason.
    missing_sites : list of str
        The sites that were still failing at the end.
    per_round : list
        For each round, an object with `round`, `stage`, the four counts of rows and
        bytes, `pool_size`, `n_support`, `loss`, `epsilon`, `metrics`, `failed_sites`,
        and the four counts `per_site`.
    per_site : dict
        For each site, an object with the four counts, `n_rows`, and `metrics`,
        `intervals`, `undefined` and `n_test_rows` of its own test rows.

    See Also
    --------
    flwr_svm.plotting : Draws a report's curves, and its scores by site.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from flwr_svm import FederatedSVC
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = FederatedSVC(n_sites=3, validation="cv", random_state=0).fit(X, y)
    >>> report = clf.report_
    >>> report.certified, report.n_rows, len(report.per_site)
    (True, 150, 3)
    >>> report.validation["cv"]["accuracy"] > 0.9
    True
    """

    def save(self, path: StrPath) -> None:
        """Write the report as JSON, with the attributes' names as keys.

        Parameters
        ----------
        path : str or path-like
            The file. One that exists is replaced only once the new one is whole.
        """
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        with replacing(path) as file:
            file.write(json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a report that `save` wrote, in this or an earlier release.

        Parameters
        ----------
        path : str or path-like
            A report.json.

        Returns
        -------
        report : Report

        Raises
        ------
        ValueError
            If the file is damaged, is no report, or has a newer format.

        Examples
        --------
        >>> from tempfile import TemporaryDirectory
        >>> from flwr_svm import FederatedSVC, Report
        >>> clf = FederatedSVC(n_sites=2).fit([[0], [1], [2], [3]], [0, 0, 1, 1])
        >>> with TemporaryDirectory() as folder:
        ...     clf.report_.save(f"{folder}/report.json")
        ...     report = Report.load(f"{folder}/report.json")
        >>> report.method, report.n_rows
        ('exact', 4)
        """
        from pydantic import TypeAdapter, ValidationError  # It is slow to import.

        damaged = f"{path} is cut short, damaged or not a flwr-svm report.json."
        try:
            content = json.loads(Path(path).read_text(encoding="utf-8-sig"))
            version = content.pop("format_version")
            is_too_new = version > FORMAT_VERSION
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ValueError(damaged) from error
        if is_too_new:
            raise ValueError(
                f"{path} has report format {version}, but this flwr-svm reads formats "
                f"up to {FORMAT_VERSION}. Upgrade flwr-svm."
            )
        try:
            fields = TypeAdapter(ReportFields).validate_python(content)
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"]))
            raise ValueError(
                f"{damaged} At {field}: {first['msg']}; got "
                f"{reprlib.repr(first['input'])}. Use the file as the run wrote it."
            ) from None
        return cls(**vars(fields))

    def save_html(self, path: StrPath) -> None:
        """Write the report as one page, with no scripts, that opens offline.

        Parameters
        ----------
        path : str or path-like
            The file. One that exists is replaced only once the new one is whole.
        """
        from .html import render

        with replacing(path) as file:
            file.write(render(self).encode(errors="replace"))

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each score: overall, by site and by subgroup.

        Returns
        -------
        scores : DataFrame
            With these columns, each of which is missing where it does not apply:

            - "source": "test", or a kind of `validation`.
            - "site": the site whose rows were scored.
            - "column", "category": the subgroup, or the column that was shuffled.
            - "score": a name such as "roc_auc" or "roc_auc_importance".
            - "positive": the class that the score refers to.
            - "value", "low", "high": the score, and its 95% interval.
            - "n_rows": the number of rows that were scored.
            - "undefined": the reason why there is no value.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from flwr_svm import FederatedSVC
        >>> X, y = load_iris(return_X_y=True)
        >>> clf = FederatedSVC(n_sites=3, validation="cv", random_state=0).fit(X, y)
        >>> scores = clf.report_.to_frame()
        >>> overall = scores[scores["site"].isna()].set_index("score")
        >>> bool(overall.loc["accuracy", "low"] > 0.85)
        True
        """
        return score_frame(self)

    def _repr_html_(self) -> str:
        from .html import render_framed

        return render_framed(self)

    def __repr__(self) -> str:
        return "\n".join([summary(self), *note_lines(self)])
