"""Whether a run is masked: the one place where "auto" is resolved."""

from dataclasses import dataclass

import numpy as np

from .._algorithms import METHODS
from .._config.options import AUTO, CV, SITE_OUT, Options
from .._config.study import Study
from .._federation.query import Sends
from .._secagg.keys import MAX_MASKED_FOLDS, MIN_HONEST_SITES


@dataclass(frozen=True)
class MaskChoice:
    """The outcome, with its notes for the report.

    A simulation chooses before it builds its sites, and passes this on as the value of
    `secure_aggregation`.
    """

    is_masked: bool
    notes: tuple[str, ...] = ()

    @classmethod
    def unmasked(cls, reason: str) -> "MaskChoice":
        """Return the choice of no masks, with a note that gives the reason."""
        note = f"The run was not masked, so the server saw each site's sums: {reason}."
        return cls(False, (note,))


@dataclass(frozen=True)
class Consortium:
    """What is known of the sites before any has answered.

    Parameters
    ----------
    n_training : int
        The number that have a key and training rows.
    n_test : int, default=0
        The number that have a key and test rows.
    n_validators : int, default=0
        The number of those that have nothing else.
    lacks_classes : bool, default=False
        Whether the run needs a list of the classes, and has none.
    max_colluding : int, default=1
    """

    n_training: int
    n_test: int = 0
    n_validators: int = 0
    lacks_classes: bool = False
    max_colluding: int = 1

    @classmethod
    def of(cls, study: Study, needs_classes: bool) -> "Consortium":
        """Return the one that a study file lists."""
        if not study.sites:
            return cls(0)
        return cls(
            n_training=len(study.sites.keys() - set(study.validators)),
            n_test=len({*study.test_sites, *study.validators}),
            n_validators=len(study.validators),
            lacks_classes=needs_classes and not study.classes,
        )

    @property
    def n_needed(self) -> int:
        """The fewest sites in a masked total."""
        return self.max_colluding + MIN_HONEST_SITES


def choose_masks(
    options: Options, consortium: Consortium, was_masked: bool | None
) -> MaskChoice:
    """Decide whether a run that trains is masked, or refuse masks that cannot be had.

    Parameters
    ----------
    options : Options
        Checked, but for `secure_aggregation`.
    consortium : Consortium
    was_masked : bool or None
        What the checkpoint says, if the run resumes.

    Returns
    -------
    choice : MaskChoice
    """
    asked = _checked(options.secure_aggregation)
    if isinstance(asked, MaskChoice):
        return asked
    obstacle = _obstacle_in(options)
    if asked is True and obstacle:
        reason, way_out = obstacle
        raise ValueError(f"secure_aggregation is refused: {reason}. {way_out}.")
    if asked is True:
        return MaskChoice(True)
    if METHODS[options.method].sends is Sends.ROWS:
        return MaskChoice(False)
    if asked is False:
        return MaskChoice.unmasked("secure_aggregation is off")
    if obstacle:
        return MaskChoice.unmasked(obstacle[0])
    if was_masked:
        return MaskChoice(True)
    shortfall = _shortfall_of(consortium, options)
    if shortfall:
        return MaskChoice.unmasked(shortfall)
    if was_masked is False:
        return MaskChoice.unmasked("it resumed from the checkpoint of an unmasked run")
    return MaskChoice(True)


def choose_masks_for_scores(options: Options, consortium: Consortium) -> MaskChoice:
    """Decide the same for a run that only scores a saved model."""
    asked = _checked(options.secure_aggregation)
    if isinstance(asked, MaskChoice):
        return asked
    if asked != AUTO:
        return MaskChoice(bool(asked))
    if consortium.n_test >= consortium.n_needed:
        return MaskChoice(True)
    if not consortium.n_training and not consortium.n_test:
        return MaskChoice(False)
    return MaskChoice.unmasked(_too_few(consortium, consortium.n_test, "test"))


def may_be_masked(options: Options) -> bool:
    """Tell whether checked options leave it to the sites whether the run is masked."""
    asked = _checked(options.secure_aggregation)
    return asked is not False and _obstacle_in(options) is None


def _checked(asked: object) -> bool | str | MaskChoice:
    if isinstance(asked, bool | np.bool_):
        return bool(asked)
    if isinstance(asked, MaskChoice) or (isinstance(asked, str) and asked == AUTO):
        return asked
    raise ValueError(
        f"secure_aggregation must be {AUTO!r}, True or False; got {asked!r}."
    )


def _obstacle_in(options: Options) -> tuple[str, str] | None:
    """Return why these options rule masks out, and the way out."""
    if METHODS[options.method].sends is Sends.ROWS:
        return (
            f"method={options.method!r} sends rows, which cannot be added up",
            "Use method='sums' or 'private'",
        )
    tune = options.tune
    if tune and tune.cv > MAX_MASKED_FOLDS:
        return (
            f"the search has {tune.cv} folds, and masks take at most "
            f"{MAX_MASKED_FOLDS} folds",
            "Use fewer",
        )
    if SITE_OUT in options.validation:
        return (
            f"validation={SITE_OUT!r} takes sums without single sites, which masks are "
            "there to hide",
            f"Use {CV!r}",
        )
    return None


def _shortfall_of(consortium: Consortium, options: Options) -> str | None:
    """Return what the sites lack for masks."""
    if not consortium.n_training:
        return "no study file lists the sites' keys under [sites]"
    if consortium.n_training < consortium.n_needed:
        return _too_few(consortium, consortium.n_training, "training")
    if METHODS[options.method].sends is Sends.NOISY_SUMS:
        if consortium.n_validators:
            return "the study lists validators, which score no masked private run"
        return None
    if 0 < consortium.n_test < consortium.n_needed:
        return _too_few(consortium, consortium.n_test, "test")
    if consortium.lacks_classes:
        return "the study file does not list the classes"
    return None


def _too_few(consortium: Consortium, n_sites: int, group: str) -> str:
    return (
        f"{n_sites} site(s) have {group} rows, and a masked total needs "
        f"{consortium.n_needed}"
    )
