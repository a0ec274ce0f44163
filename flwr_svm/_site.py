"""A site: its rows, and the one gate through which anything leaves it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._data.preprocessor import read_preprocessor
from ._data.table import Table
from ._message import (
    BOOLEANS,
    Message,
    RefusalError,
    compose,
    pack,
    take,
    take_text,
    unpack,
)
from ._methods import METHODS
from ._methods.base import Answer
from ._metrics import Confusion
from ._model import model_from_message
from ._privacy.noise import GaussianNoise, check_length
from ._rows import Rows, stack, unweighted
from ._site_data import SiteData, check_eval_set, without_data
from ._typing import Array, DPHook
from ._validation import (
    MAX_NAME_LENGTH,
    is_site_name,
)


class Site:
    """Answers requests from local rows.

    A request carries all that is needed to answer it, so a site may be rebuilt at
    any time. The exception is `memory`, which holds what a DP hook made of each
    row and which the owner must keep from one request to the next.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        name: str,
        eval_set: Any = None,
        dp_hook: DPHook | None = None,
    ) -> None:
        if not is_site_name(name):
            raise ValueError(
                f"A site's name must be a string of 1 to {MAX_NAME_LENGTH} printable "
                f"characters; got {name!r}."
            )
        if dp_hook is not None and not callable(dp_hook):
            raise ValueError(
                f"dp_hook must be a function hook(X, y) -> X; got {dp_hook!r}."
            )
        self.name = name
        self.data = SiteData(X, y, name)
        self.eval_set = check_eval_set(eval_set, f"eval_set at site {name!r}")
        if isinstance(dp_hook, GaussianNoise) and len(self.data.y):
            check_length(dp_hook, self.data.n_columns)
        self.dp_hook = dp_hook
        self.memory: Message = {}

    def reply(self, arrays: Sequence[Array]) -> list[Array]:
        """Answer a set-up or training request."""
        request = unpack(arrays)
        name = take_text(request, "method")
        if name not in METHODS:
            raise RefusalError(f"it does not know the method {name!r}; upgrade it")
        method = METHODS[name]
        if self.dp_hook is not None and not method.takes_dp_hook:
            raise RefusalError(
                f"it has a dp_hook, and method={name!r} would send data without that "
                "noise; use method='pooling'"
            )
        with without_data():
            if "setup" in request:
                return pack(self._describe(request))
            rows = self.data.rows(read_preprocessor(request))
        return pack(self._release(rows, method.answer(rows, request)))

    def evaluate(self, arrays: Sequence[Array]) -> Confusion:
        """Count the model's hits and misses on the site's test rows."""
        if self.eval_set is None:
            raise RefusalError("it has no test rows")
        model = model_from_message(unpack(arrays))
        X, y = self.eval_set
        if not isinstance(X, Table) and X.shape[1] != model.n_features_in_:
            raise RefusalError(
                f"its eval_set has {X.shape[1]} features, but must have the "
                f"{model.n_features_in_} of the training rows"
            )
        with without_data():
            return Confusion.of(y, model.predict(X))

    def _describe(self, request: Message) -> Message:
        has_hook = self.dp_hook is not None
        preprocess = bool(take(request, "preprocess", BOOLEANS))
        if preprocess and has_hook:
            raise RefusalError(
                "it has a dp_hook, and preprocessing would send its exact means and "
                "categories; prepare the data first, and set preprocess=False"
            )
        with_moments = bool(take(request, "moments", BOOLEANS)) and not has_hook
        return self.data.describe(preprocess, with_moments) | compose(
            has_test_rows=self.eval_set is not None, has_hook=has_hook
        )

    def _release(self, own: Rows, answer: Answer) -> Message:
        """Turn an answer into the arrays that leave. No row leaves another way."""
        rows = own[answer.own]
        if self.dp_hook is not None:
            # Received vectors stay: they are not this site's to noise.
            rows = unweighted(self._noised(self.dp_hook, own, answer.own), rows.y)
        elif answer.received:
            rows = stack([rows, answer.received])
        return answer.extra | compose(
            ids=answer.own,
            rows=rows.X,
            labels=rows.y,
            copies=rows.weights.astype(np.int64),
        )

    def _noised(self, hook: DPHook, own: Rows, ids: Array) -> Array:
        """Hook each row once: fresh noise on a repeat could be averaged away."""
        known = self.memory.get("ids", np.empty(0, np.int64))
        noised = self.memory.get("rows", own.X[:0])
        if len(new := np.setdiff1d(ids, known)):
            rows = own[new]
            result = np.asarray(hook(rows.X, rows.y), np.float64)
            if result.shape != rows.X.shape or not np.isfinite(result).all():
                raise RefusalError(
                    "its dp_hook must return finite numbers in the shape of its X"
                )
            known, noised = np.append(known, new), np.concatenate([noised, result])
            order = np.argsort(known)
            known, noised = known[order], noised[order]
            self.memory = compose(ids=known, rows=noised)
        return np.asarray(noised[known.searchsorted(ids)])
