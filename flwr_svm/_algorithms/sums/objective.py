"""What the models of a batch share, and the points at which they are evaluated."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from ..._protocol.codec import INLINE, ArrayOf, Floats, Ints
from ..._svm.losses import Loss
from ..._svm.params import Params
from ..._svm.primal import Scaling
from ..._tasks import task_of
from ..._utils.typing import Array
from ..score_counts import ScoreCounts
from .feature_map import FeatureMap

NO_SITE = -1


@dataclass(frozen=True)
class Objective:
    """What all the models of a batch share.

    Parameters
    ----------
    params : Params
        Resolved; a feature map has its own gamma, and a model its own C.
    classes : ndarray of shape (n_classes,)
        A row of another class, from a site that joined late, counts for nothing.
    scaling : Scaling
    class_weights : ndarray of shape (n_classes,)
    width : float, default=1.0
        Over how much a corner of the loss is rounded off.
    frequencies : ndarray of shape (n_columns, n_frequencies), default=None
        For random Fourier features.
    scoring : str, default=""
        The score, if any, for which each model counts its held-out fold.
    """

    params: Params
    classes: Annotated[Array, ArrayOf("n_classes")]
    scaling: Annotated[Scaling, INLINE]
    class_weights: Annotated[Array, Floats("n_classes")]
    width: float = 1.0
    frequencies: Annotated[Array, Floats(None, None)] | None = None
    scoring: str = ""

    @cached_property
    def loss(self) -> Loss:
        return task_of(self.params).loss(self.params, len(self.classes), self.width)

    @cached_property
    def score_counts(self) -> ScoreCounts:
        return ScoreCounts.of(self.scoring, self.params, len(self.classes))


@dataclass(frozen=True)
class Trials:
    """The points at which to evaluate the models of one feature map.

    Parameters
    ----------
    feature_map : FeatureMap
    coef : ndarray of shape (n_models, n_features, n_outputs)
    held_out_folds : ndarray of shape (n_models,)
        The fold that each model leaves out, or `NO_FOLD`.
    held_out_sites : ndarray of shape (n_models,) or None
        The rank of the site that each model leaves out, or `NO_SITE`.
    bound : float
        On each entry of a gradient.
    """

    feature_map: Annotated[FeatureMap, INLINE]
    coef: Annotated[Array, Floats("n_models", "n_features", None)]
    held_out_folds: Annotated[Array, Ints("n_models")]
    held_out_sites: Annotated[Array, Ints("n_models")] | None
    bound: float
