"""The two queries that show where the rows of each class lie."""

from abc import ABC
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from ..._federation.local import LocalData
from ..._federation.query import PerturbedSumQuery, SumQuery
from ..._protocol.codec import INLINE, ArrayOf, Floats, Ints, Naturals
from ..._protocol.message import MalformedError, Message, compose
from ..._protocol.spec import Reals, Spec
from ..._svm.kernels import DenseRBF, blocks
from ..._svm.params import Params
from ..._svm.primal import Scaling
from ..._svm.rows import Rows
from ..._utils.typing import Array
from .noise import JITTER, SEARCH_SIGMA, SIGMA, jitter_size

ROWS_PER_MEAN = 5
ROWS_PER_FEATURE = 1.5  # A covariance of fewer rows than features gives their span.
PRODUCT_CELLS = 2**21  # the most numbers in one reply's covariances
# Kernel sums only weigh the points, so a sample of so many rows of a class is ample.
MAX_KERNEL_ROWS = 2**14


def rows_for_covariance(n_features: int) -> int:
    """Return the fewest rows of which the server may read a covariance."""
    return max(2 * ROWS_PER_MEAN, int(np.ceil(ROWS_PER_FEATURE * n_features)))


@dataclass(frozen=True)
class ClassSums(SumQuery, ABC):
    """Sums by class over scaled rows, each entry at most `bound` in size.

    A site whose reply can be read alone leaves out what has too few rows. Otherwise it
    leaves out nothing, as that could leave one site in the total. With `is_pooled`, the
    classes count as one.
    """

    classes: Annotated[Array, ArrayOf(None)]
    is_pooled: bool
    scaling: Annotated[Scaling, INLINE]
    bound: float

    def _check_by_class(self, array: Array) -> None:
        if len(array) != (1 if self.is_pooled else len(self.classes)):
            raise MalformedError("its arrays do not match its classes")

    def _members(self, rows: Rows) -> list[Array]:
        codes = rows.y.codes_in(self.classes)
        if self.is_pooled:
            return [np.flatnonzero(codes >= 0)]
        return [np.flatnonzero(codes == code) for code in range(len(self.classes))]


@dataclass(frozen=True)
class ClassMoments(ClassSums):
    """Asks for each class's sums and squares, and each group's products.

    The products are those of jittered rows.

    Parameters
    ----------
    groups : ndarray of shape (n_classes,)
        The index of each class's covariance, or -1.
    """

    groups: Annotated[Array, Ints(None)]

    def __post_init__(self) -> None:
        self._check_by_class(self.groups)
        if self._n_groups * self._n_products > PRODUCT_CELLS:
            raise MalformedError("it asks for too many covariances")

    @property
    def _n_groups(self) -> int:
        return int(self.groups.max(initial=-1)) + 1

    @property
    def _n_products(self) -> int:
        n_columns = len(self.scaling.centre)
        return n_columns * (n_columns + 1) // 2

    def reply_spec(self) -> Spec:
        by_class = Reals(self.groups.shape, self.bound)
        by_column = Reals((len(self.groups), len(self.scaling.centre)), self.bound)
        spec = {"counts": by_class, "sums": by_column, "squares": by_column}
        if self._n_groups:
            spec["product_counts"] = by_class
            spec["product_sums"] = by_column
            spec["products"] = Reals((self._n_groups, self._n_products), self.bound)
        return spec

    def compute(self, data: LocalData) -> Message:
        n_columns = len(self.scaling.centre)
        members = self._members(data.rows)
        sizes = np.array([len(indices) for indices in members])
        has_products = self.groups >= 0
        if data.is_seen_alone:
            sizes[sizes < ROWS_PER_MEAN] = 0
            group_sizes = (self.groups[:, None] == self.groups) @ sizes
            has_products &= group_sizes >= rows_for_covariance(n_columns)

        counts = np.zeros(len(sizes))
        sums = np.zeros((len(sizes), n_columns))
        squares = np.zeros((len(sizes), n_columns))
        for code in np.flatnonzero(sizes):
            for X, multiplicity in _blocks(data.rows, members[code], n_columns):
                Z = self.scaling(X)
                counts[code] += multiplicity.sum()
                sums[code] += multiplicity @ Z
                squares[code] += multiplicity @ Z**2

        reply = compose(counts=counts, sums=sums, squares=squares)
        if self._n_groups:
            reply["product_counts"] = counts * has_products
            reply |= self._products(data, members, has_products & (sizes > 0))
        return reply

    def _products(
        self, data: LocalData, members: list[Array], is_counted: Array
    ) -> Message:
        """Return the jittered rows' sums by class, and their products by group."""
        n_columns = len(self.scaling.centre)
        sums = np.zeros((len(members), n_columns))
        products = np.zeros((self._n_groups, n_columns, n_columns))
        for code in np.flatnonzero(is_counted):
            for X, multiplicity in _blocks(data.rows, members[code], n_columns):
                Z = self.scaling(data.jitter(X, JITTER, self.scaling.scale))
                sums[code] += multiplicity @ Z
                products[self.groups[code]] += Z.T @ (multiplicity[:, None] * Z)
        triangles = products[:, *np.triu_indices(n_columns)]
        return compose(product_sums=sums, products=triangles)


@dataclass(frozen=True)
class KernelSums(ClassSums, PerturbedSumQuery):
    """Asks, for each gamma, for the kernel between each point and its class's rows.

    Parameters
    ----------
    params : Params
    gammas : ndarray of shape (n_gammas,)
    points : ndarray of shape (n_points, n_columns)
        Sorted by class.
    sizes : ndarray of shape (n_classes,)
        The number of points of each class.
    """

    params: Params
    gammas: Annotated[Array, Floats(None)]
    points: Annotated[Array, Floats(None, None)]
    sizes: Annotated[Array, Naturals(None)]

    def __post_init__(self) -> None:
        self._check_by_class(self.sizes)
        if self.params.kernel != "rbf":
            raise MalformedError("it asks for sums of a kernel that has no bound")
        if self.points.shape != (self.sizes.sum(), len(self.scaling.centre)):
            raise MalformedError("the array 'points' does not match 'sizes'")

    def reply_spec(self) -> Spec:
        shape = len(self.gammas), len(self.points)
        return {
            "kernel_sums": Reals(shape, self.bound),
            "variances": Reals((1,), is_signed=False),
        }

    def deviations(self, data: LocalData) -> Mapping[str, float]:
        sigma = SEARCH_SIGMA if len(self.gammas) > 1 else SIGMA
        # A sampled row's term stands for several rows, and so needs more noise.
        step = max(map(_sampling_step, self._members(data.rows)), default=1)
        return {"kernel_sums": step * sigma}

    def compute(self, data: LocalData) -> Message:
        sums = np.zeros((len(self.gammas), len(self.points)))
        ends = self.sizes.cumsum()
        narrowest = np.inf if len(self.gammas) > 1 else self.gammas.max(initial=0)
        for code, members in enumerate(self._members(data.rows)):
            min_rows = ROWS_PER_MEAN if data.is_seen_alone else 1
            if not self.sizes[code] or len(members) < min_rows:
                continue
            own = slice(ends[code] - self.sizes[code], ends[code])
            points = self.points[own]
            width = max(points.shape)
            size = jitter_size(data, len(members), narrowest)
            sample = members[:: _sampling_step(members)]
            kernels = [DenseRBF(points, gamma) for gamma in self.gammas]
            for X, multiplicity in _blocks(data.rows, sample, width):
                Z = self.scaling(data.jitter(X, size, self.scaling.scale))
                sums[:, own] += [multiplicity @ kernel(Z) for kernel in kernels]
            sums[:, own] *= len(members) / len(sample)
        return compose(kernel_sums=sums)


def _sampling_step(members: Array) -> int:
    return 1 + len(members) // MAX_KERNEL_ROWS


def _blocks(rows: Rows, members: Array, width: int) -> Iterator[tuple[Array, Array]]:
    """Yield some rows' features and multiplicity, a block at a time."""
    for block in blocks(len(members), width):
        indices = members[block]
        yield rows.X[indices], rows.multiplicity[indices]
