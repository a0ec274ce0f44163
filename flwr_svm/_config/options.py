"""Every option of a run, declared once for Python, the command line and run config.

The command line's help is made from this file, so it imports nothing slow.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from textwrap import indent
from typing import TYPE_CHECKING, Any, Self, TypeVar

if TYPE_CHECKING:
    from .privacy import Privacy

T = TypeVar("T", bound=type)

AUTO = "auto"
CV = "cv"
SITE_OUT = "leave-one-site-out"
ALONE = "each-site-alone"
HOLDOUT = "holdout"
TEST = "test"  # beside those kinds of validation, the key of scores on test rows
VALIDATIONS = (CV, HOLDOUT, SITE_OUT, ALONE)
MAX_SITES_LEFT_OUT = 100  # Each costs a fit.


@dataclass(frozen=True)
class Flag:
    """An option as text: `--max-iter` on the command line, `max-iter` in a config.

    Parameters
    ----------
    type : type, default=str
        The type of the value. `list` stands for names with commas between them.
    help, metavar, choices : default=None
        As for `argparse.ArgumentParser.add_argument`. The choices of a `bool` are the
        words that a config takes besides true and false; its flag has a `--no-` form.
    """

    type: type = str
    help: str | None = None
    metavar: str | None = None
    choices: tuple[str, ...] | None = None


def config_key(name: str) -> str:
    """Spell an option's name as a config does, with hyphens."""
    return name.replace("_", "-")


def _option(default: Any, doc: str, flag: Flag | None = None) -> Any:
    """Declare a field of `Options`, with its numpydoc entry and any flag."""
    return field(default=default, metadata={"doc": doc, "flag": flag})


@dataclass(frozen=True)
class Options:
    """What to train, and how. The estimator and both strategies take each by name."""

    estimator: Any = _option(
        None,
        """SVC, NuSVC, SVR, NuSVR or OneClassSVM, default=None
    The model to train, with a linear, poly, rbf or sigmoid kernel. None stands for
    `SVC()`, or for `SVR()` in `FederatedSVR` and `OneClassSVM()` in
    `FederatedOneClassSVM`. To standardise a regressor's target, wrap it in a
    `TransformedTargetRegressor` with `transformer=StandardScaler()`.""",
    )
    method: str = _option(
        "exact",
        """{"exact", "pooling", "sums", "private"}, default="exact"
    "exact" ends at the model that `estimator` would fit on all rows, and "pooling" is
    the classic exchange of support vectors; both send raw rows. "sums" sends only sums
    over rows, with light noise, and "private" only sums with the noise that
    differential privacy needs. Those two standardise the features, and take the rbf or
    linear kernel, and neither `NuSVC` nor `NuSVR`. "pooling" and "private" only
    classify.""",
        Flag(
            help="what leaves the sites: raw rows (exact, the default, or pooling), "
            "sums, or sums with differential privacy (private)",
            choices=("exact", "pooling", "sums", "private"),
        ),
    )
    tune: Any = _option(
        False,
        """bool, dict or Tuning, default=False
    Whether to choose `C` or `nu`, and `gamma`, by cross-validation first: True for the
    default search, a grid such as `{"C": [1, 10]}`, or a `Tuning`.""",
    )
    privacy: "Privacy | None" = _option(
        None,
        """Privacy, default=None
    The budget and the public facts, for "private".""",
    )
    study: Any = _option(
        None,
        """str or path-like, default=None
    The study file: classes, categories, drops, missing marks, other spellings and, for
    "private", the budget and bounds; with a budget, "exact" is refused. A site's own
    copy overrides this one.""",
    )
    preprocess: bool = _option(
        False,
        """bool, default=False
    Whether to impute and standardise numbers and one-hot encode text, as one pipeline
    fitted on all rows would. Sites then also send each column's mean, variance and
    category names. The model keeps the preprocessing.""",
    )
    max_rounds: int | None = _option(
        None,
        """int, default=None
    The most training rounds. None stands for 50 with "exact", 3 with "pooling", 100
    with "sums" and 13 with "private".""",
        Flag(int, "the most training rounds", "N"),
    )
    max_pool_size: int | None = _option(
        None,
        """int, default=None
    The most rows that the server's pool may hold. "exact" stops there, by default at
    50,000. "pooling" clusters each class's vectors into weighted centres, and by
    default has no limit.""",
        Flag(int, "the most rows to pool (exact: 50,000)", "N"),
    )
    n_landmarks: int | None = _option(
        None,
        """int, default=None
    The number of landmarks of "sums" with the rbf kernel. None chooses it from the
    sites' totals. More follow a narrow kernel better, and take more time and
    traffic.""",
        Flag(
            int,
            "the number of landmarks, for sums (default: chosen from the data)",
            "N",
        ),
    )
    secure_aggregation: Any = _option(
        AUTO,
        """bool or "auto", default="auto"
    Whether the sites mask their sums, so that the server sees only totals over three
    or more of them. For "sums" and "private", whose sites then share the noise. Real
    sites need an `identity_key` and a study file with the classes and the roster.
    "auto" masks wherever that can be done, and else the report says why not. True
    makes that an error.""",
        Flag(
            bool,
            "mask all sums, so that the server sees only totals (default: if possible)",
            choices=(AUTO,),
        ),
    )
    probability: bool = _option(
        False,
        """bool, default=False
    Whether the model gets `predict_proba`, from a sigmoid that is fitted to out-of-fold
    decision values, at no cost in rows.""",
        Flag(bool, "fit probabilities too"),
    )
    validation: Any = _option(
        None,
        """str or list of str, default=None
    Scores from the training rows, for `report_.validation`: any of "cv" (five folds),
    "leave-one-site-out", "each-site-alone" and "holdout", with which each site keeps a
    fifth of its people out of the training. They cost no further row.""",
        Flag(
            list,
            "scores from the training rows: any of cv, holdout, leave-one-site-out, "
            "each-site-alone",
            "KINDS",
        ),
    )
    subgroups: Any = _option(
        None,
        """str or list of str, default=None
    Categorical columns, for each of whose values `report_.subgroups` gives the scores.
    They come from test rows, or else from "holdout" or "cv", which is added to
    `validation` if need be. "private" needs test rows.""",
        Flag(list, "categorical columns, whose values are scored apart", "A,B"),
    )
    importance: bool = _option(
        False,
        """bool, default=False
    Whether `report_.importance` gives the loss of score when each column is shuffled,
    on the same rows as `subgroups`.""",
        Flag(bool, "measure the loss of score when each column is shuffled"),
    )
    positive: Any = _option(
        None,
        """label, default=None
    The class of interest, for sensitivity, precision and the curves. None stands for
    the later of two classes, or the mean over several. In novelty detection it is the
    outliers' label among the test rows: by default -1 or, if none has that, 1.""",
        Flag(str, "the class of interest (default: the later of two)", "CLASS"),
    )

    @property
    def needs_folds(self) -> bool:
        """Whether any option needs out-of-fold decision values."""
        validation = self.validation or ()
        return self.probability or CV in validation or ALONE in validation

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        """Pick the options out of a function's arguments, or an object's attributes."""
        return cls(**{option.name: values[option.name] for option in fields(cls)})


RUN_FLAGS: dict[str, Flag] = {
    option.name: option.metadata["flag"]
    for option in fields(Options)
    if option.metadata["flag"]
}
ESTIMATOR_FLAGS = {
    "estimator": Flag(
        help="the kind of SVM (default: NuSVC if nu is given, else SVC)",
        choices=("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"),
    ),
    "kernel": Flag(
        help="the kernel; sums and private take only linear and rbf (default: rbf)",
        choices=("linear", "poly", "rbf", "sigmoid"),
    ),
    "C": Flag(float, "the penalty, for SVC, SVR and NuSVR (default: 1)"),
    "nu": Flag(
        float,
        "the least share of support vectors, in place of C or epsilon (default: 0.5)",
    ),
    "epsilon": Flag(
        float, "for SVR: the error that it ignores; no privacy budget (default: 0.1)"
    ),
    "gamma": Flag(help="the kernel's coefficient: a number, scale (default) or auto"),
    "degree": Flag(int, "the degree of the poly kernel (default: 3)"),
    "coef0": Flag(float, "the constant of the poly and sigmoid kernels (default: 0)"),
    "tol": Flag(float, "the tolerance at which training stops (default: 0.001)"),
    "max_iter": Flag(int, "the solver's most iterations (default: -1, its own limit)"),
    "class_weight": Flag(help="weigh the classes equally", choices=("balanced",)),
}
TUNING_FLAGS = {
    "tune": Flag(bool, "choose C or nu, and gamma, by cross-validation"),
    "tune_C": Flag(str, "the values of C to try (default: 0.1,1,10,100)", "A,B"),
    "tune_nu": Flag(str, "the values of nu (default: four feasible values)", "A,B"),
    "tune_gamma": Flag(
        str, "the values of gamma (default: 1/4 to 16 times scale)", "A,B"
    ),
    "tune_scoring": Flag(
        str,
        "the score to maximise: accuracy (default), balanced_accuracy, cohen_kappa, "
        "f1_macro, roc_auc or average_precision; for SVR, r2 (default), "
        "neg_mean_absolute_error or neg_root_mean_squared_error",
        "SCORE",
    ),
    "tune_cv": Flag(int, "the number of folds (default: 3)", "N"),
    "tune_method": Flag(
        help="how to search; exact sends most rows (default: sums)",
        choices=("sums", "exact"),
    ),
}
# How any file is read.
FILE_FLAGS = {
    "names": Flag(list, "the column names, for files with no header", "A,B"),
    "encoding": Flag(help="the encoding of text, such as cp1252 (default: utf-8)"),
    "decimal": Flag(str, "the decimal mark, . or , where 1,234 is ambiguous", "MARK"),
    "sheet": Flag(help="the Excel sheet, where several have the label column"),
    "missing": Flag(
        list,
        "further marks of missing values, in all columns or one: --missing=-999,chol=0",
        "A,B",
    ),
}
PER_FILE = ("encoding", "decimal", "sheet")  # These can be given as FILE=VALUE.
# The roles of a training file's columns.
COLUMN_FLAGS = {
    "label": Flag(str, "the class or target (default: label)", "COLUMN"),
    "weight": Flag(str, "each row's sample weight", "COLUMN"),
    "group": Flag(str, "each row's person (default: by the heading)", "COLUMN"),
    "drop": Flag(list, "columns to leave out; not every site need have them", "A,B"),
    "categorical": Flag(list, "columns of codes, such as postcodes", "A,B"),
    "numeric": Flag(
        list, "columns of numbers; other cells, such as <0.5, count as missing", "A,B"
    ),
    "skip_unlabelled": Flag(bool, "leave out the rows that have no label"),
}
READING_FLAGS = COLUMN_FLAGS | FILE_FLAGS


def documented(**parts: str) -> Callable[[T], T]:
    """Make a class decorator that fills in the placeholders of a docstring.

    Parameters
    ----------
    **parts : str
        The text for each placeholder `{name}`, which must stand on a line of its own.
        `{options}` always becomes the numpydoc entries of `Options`.

    Returns
    -------
    decorator : callable
    """
    parts["options"] = "\n".join(
        f"{option.name} : {option.metadata['doc']}" for option in fields(Options)
    )

    def fill(cls: T) -> T:
        for name, text in parts.items():
            before, placeholder, after = (cls.__doc__ or "").partition(f"{{{name}}}")
            if placeholder:
                margin = before.rpartition("\n")[2]
                cls.__doc__ = before + indent(text, margin).strip() + after
        return cls

    return fill
