"""A paragraph of methods for a manuscript, made from a report's settings."""

from collections.abc import Iterator

from .._config.options import ALONE, CV, HOLDOUT, SITE_OUT
from .._metrics.calibration import N_FOLDS
from .._svm.params import CLASSIFICATION, NOVELTY, REGRESSION
from .fields import ReportFields, listed
from .findings import (
    disclosed_rows,
    name_in_a_sentence,
    noisy_count,
    overall_scores,
    positive_label,
    protected_unit,
    rows_of,
)

_MODELS = {
    CLASSIFICATION: "support vector classifier",
    REGRESSION: "support vector regressor",
    NOVELTY: "one-class support vector machine",
}
_KERNELS = {
    "linear": "a linear kernel",
    "poly": "a polynomial kernel",
    "rbf": "a radial basis function kernel",
    "sigmoid": "a sigmoid kernel",
}
_KERNEL_PARAMETERS = {
    "linear": (),
    "poly": ("gamma", "degree", "coef0"),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
}
_SYMBOLS = {"nu": "ν", "gamma": "γ", "epsilon": "tube width ε"}
_LOSSES_OF_SUMS = {
    CLASSIFICATION: "a hinge loss that is squared near the margin and linear beyond it",
    REGRESSION: "a smoothed ε-insensitive loss",
    NOVELTY: "a smoothed hinge loss",
}
_LIBRARIES = {"flwr": "Flower", "scikit-learn": "scikit-learn"}


def methods_paragraph(report: ReportFields) -> str:
    """Describe the model, its training, what left the sites, and the validation."""
    if report.method == "evaluation":
        sentences = [
            f"A saved {_MODELS[str(report.task)]} was evaluated without retraining.",
            "Each site scored its own rows, and sent only counts and sums over them.",
        ]
    else:
        sentences = [
            _model(report),
            *_preparation(report),
            *_training(report),
            *_probabilities(report),
            *_disclosure(report),
        ]
    sentences += [*_absences(report), *_validation(report), *_software(report)]
    return " ".join(sentences)


def _model(report: ReportFields) -> str:
    kernel = _KERNELS[report.settings["kernel"]]
    parameters = _parameters(report)
    if parameters:
        kernel += f" ({parameters})"
    rows = f" on {report.n_rows:,} rows" if report.n_rows else ""
    return (
        f"A {_MODELS[str(report.task)]} with {kernel} was "
        f"trained by federated learning{rows} at {_count(report.n_sites or 0, 'site')}."
    )


def _parameters(report: ReportFields) -> str:
    settings = dict(report.settings)
    if report.tuning and report.tuning.best_params:
        settings |= report.tuning.best_params
    names = list(_KERNEL_PARAMETERS[settings["kernel"]])
    if report.method != "private":  # There the noise regularises, and C has no effect.
        names = ["C", "nu", *names]
    if report.task == REGRESSION:  # In a private run, "epsilon" is the budget.
        names.append("epsilon")
    parts = []
    for name in names:
        value = settings.get(name)
        symbol = _SYMBOLS.get(name, name)
        if isinstance(value, str):
            parts.append(f"{symbol} by the rule {value!r}")
        elif value is not None:
            parts.append(f"{symbol} = {value:.4g}")
    if settings.get("class_weight") == "balanced":
        parts.append("balanced class weights")
    elif settings.get("class_weight"):
        parts.append("fixed class weights")
    return ", ".join(parts)


def _preparation(report: ReportFields) -> Iterator[str]:
    if report.method == "private":
        yield "Features were clipped to bounds that had been fixed in advance."
    elif report.settings.get("preprocess"):
        yield _preprocessing(report)
    elif report.method == "sums":
        yield "Features were standardised over all sites."
    if report.settings.get("scales_target"):
        yield "The target was standardised for training."
    search = report.tuning
    if search and search.best_params:
        names = listed([_SYMBOLS.get(name, name) for name in search.best_params])
        yield (
            f"The setting of {names} was the best of {len(search.candidates):,} "
            f"candidates by {search.scoring} in {search.cv}-fold cross-validation."
        )


def _preprocessing(report: ReportFields) -> str:
    """Name only the steps that the cohort's columns called for, if those are known."""
    numeric = [entry for entry in report.cohort.values() if "mean" in entry]
    steps = []
    if any(entry["n_missing"] != 0 for entry in numeric):
        steps.append("missing numbers were replaced by the mean")
    if numeric:
        steps.append("numeric columns were standardised")
    if len(numeric) < len(report.cohort):
        steps.append("categorical columns were one-hot encoded")
    if not steps:
        return "The preprocessing was fitted on the training rows of all sites."
    return f"With statistics of all sites' training rows, {listed(steps)}."


def _training(report: ReportFields) -> Iterator[str]:
    if report.method == "exact":
        yield (
            "The sites sent candidate support vectors, chiefly rows that violated the "
            "current model's margin, and in each round the server refitted the model."
        )
    elif report.method == "pooling":
        yield (
            "In each round the sites sent the support vectors of local models, and the "
            "server refitted the model on them, which approximates central training."
        )
    elif report.method == "sums":
        features = ""
        if report.n_landmarks:
            features = (
                f", over Nyström features at {report.n_landmarks:,} synthetic landmarks"
            )
        yield (
            f"The model minimised {_LOSSES_OF_SUMS[str(report.task)]}{features}, by "
            "L-BFGS on the sum of the sites' gradients, which carried light noise."
        )
    else:
        yield (
            "The model was fitted by gradient steps on sums in which each row's "
            "contribution was clipped, and to which the sites added Gaussian noise."
        )
        if report.privacy_unit == "person":
            yield "A person's rows shared the weight of one row."
    yield _ending(report)


def _ending(report: ReportFields) -> str:
    rounds = _count(report.rounds, "round")
    if report.certified:
        return (
            f"The run took {rounds}, and the sites confirmed that the model is the one "
            "that training on the pooled rows gives, within the solver's tolerance."
        )
    if report.method == "private":
        return f"The run took {rounds}."
    if report.converged:
        return f"Training converged, and the run took {rounds}."
    return f"Training was stopped before it had converged, and the run took {rounds}."


def _probabilities(report: ReportFields) -> Iterator[str]:
    if not report.settings.get("probability"):
        return
    values = "out-of-fold decision values"
    if report.method == "private":
        values = "a noisy histogram of the training rows' decision values"
    yield f"Probabilities came from Platt scaling of {values}."


def _disclosure(report: ReportFields) -> Iterator[str]:
    if report.rows_disclosed:
        yield f"In all, {disclosed_rows(report)} left their site for the server."
    else:
        yield "No row left its site."
    masks = report.secure_aggregation
    if masks:
        yield (
            f"Under secure aggregation the server saw the sums of "
            f"{listed(masks.masked)} only as totals over at least {masks.n_sites} "
            f"sites, provided that at most {masks.max_colluding} colluded with it."
        )
    if masks and masks.own_scores:
        yield f"Besides, {_count(len(masks.own_scores), 'site')} sent summary scores."
    if report.epsilon is None:
        yield "The procedure gives no formal privacy guarantee."
    else:
        unit = protected_unit(report)
        yield (
            f"Training was differentially private for each {unit}, with "
            f"ε = {report.epsilon:.4g} and δ = {report.delta:g}."
        )


def _absences(report: ReportFields) -> Iterator[str]:
    if report.missing_sites:
        yield f"{_count(len(report.missing_sites), 'site')} did not complete the run."


def _validation(report: ReportFields) -> Iterator[str]:
    kinds = report.validation
    ways = []
    if report.metrics:
        ways.append(f"on {_count(report.n_test_rows or 0, 'test row')}")
    if HOLDOUT in kinds:
        ways.append(f"on {_held_out_rows(report)} that the sites kept out of training")
    if CV in kinds:
        ways.append(f"by {report.n_folds or N_FOLDS}-fold cross-validation")
    if SITE_OUT in kinds:
        ways.append("by leaving out one site at a time")
    if ways:
        yield f"Performance was estimated {listed(ways)}."
    if report.folds_by_person:
        yield "All rows of one person at a site were held out together."
    elif report.folds_by_person is not None:
        yield "Rows were held out independently, each taken to be a different person."
    if ALONE in kinds:
        yield "For comparison, each site cross-validated a model of its own rows."
    if report.is_nested:
        yield (
            "The folds were those of the search, and each was scored with the settings "
            "that were best on the others."
        )
    elif report.tuning and kinds.keys() - {HOLDOUT}:
        yield "The search used the same rows as the cross-validation."
    if ways:
        yield from _scoring(report)
    yield from _breakdowns(report)


def _held_out_rows(report: ReportFields) -> str:
    n_rows = report.validation[HOLDOUT].get("n_rows")
    if not n_rows:
        return "rows"
    if report.epsilon is None:
        return _count(n_rows, "row")
    return noisy_count(report, n_rows)


def _breakdowns(report: ReportFields) -> Iterator[str]:
    if report.subgroups:
        yield (
            f"Scores were also computed by {listed(list(report.subgroups))}, on "
            f"{rows_of(report.subgroup_source)}."
        )
    if report.importance:
        score = name_in_a_sentence(str(report.importance_score))
        yield (
            f"A column's importance was the worsening of the {score} on "
            f"{rows_of(report.importance_source)} when each site shuffled it."
        )


def _scoring(report: ReportFields) -> Iterator[str]:
    """Say which class the scores refer to, and how their intervals were made."""
    with_intervals = {
        name for scores in overall_scores(report) for name in scores.intervals
    }
    if report.positive is not None:
        yield f"The positive outcome was {positive_label(report)}."
    elif "sensitivity" in with_intervals:
        yield "Scores of one class against the rest were averaged over the classes."
    if report.epsilon is not None and HOLDOUT in report.validation:
        yield (
            "The held-out scores came from noisy counts, and their 95% confidence "
            "intervals allow for that noise as well as for sampling."
        )
        return
    methods = []
    if "roc_auc" in with_intervals:
        methods.append("Newcombe's score method for the area under the ROC curve")
    if with_intervals & {"accuracy", "outlier_share"}:
        methods.append("Wilson's method for proportions")
    if "brier" in with_intervals:
        methods.append("the normal approximation for the scores of probabilities")
    if "mae" in with_intervals:
        methods.append("the normal approximation")
    if methods:
        yield f"The 95% confidence intervals follow {listed(methods)}."
    if methods and report.folds_by_person:
        yield "On held-out rows they were widened by Kish's design effect for people."


def _software(report: ReportFields) -> Iterator[str]:
    versions = report.versions
    libraries = [
        f"{label} {versions[name]}"
        for name, label in _LIBRARIES.items()
        if name in versions
    ]
    package = f"flwr-svm {versions.get('flwr-svm', '')}".strip()
    yield f"The analysis used {listed([package, *libraries])}."


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
