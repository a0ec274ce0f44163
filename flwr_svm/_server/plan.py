"""What a run does: perhaps a search, and then one method."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from .._data.census import Census
from .._data.preprocessor import Preprocessor
from .._methods import find_method
from .._methods.base import Method, Options
from .._methods.exact import Exact
from .._methods.search import SEARCHES
from .._methods.search.by_exact import SearchByExact
from .._methods.search.grid import as_tuning
from .._protocol.message import Message, nest, section
from .._svm.params import Params


class Plan:
    """Checks the user's choices, and hands the search's winner to the method."""

    def __init__(
        self,
        estimator: Any,
        name: str,
        options: Options,
        tune: Any,
        sites: Mapping[str, Census],
    ) -> None:
        params, tuning = Params.from_estimator(estimator), as_tuning(tune)
        self.name = name
        self.method = find_method(name, options)(params, sites, options)
        self.search = (
            SEARCHES[tuning.method](params, sites, tuning, name, options)
            if tuning
            else None
        )
        self._stages = [it for it in (self.search, self.method) if it is not None]
        self.max_rounds = sum(stage.max_rounds for stage in self._stages)
        self.moments = self._stages[0].moments
        self.settings = {"method": name, **asdict(params), **self.method.settings()}
        self.settings["tune"] = asdict(tuning) if tuning else None

    @property
    def is_tuning(self) -> bool:
        return self.search is not None and not self.search.is_finished

    @property
    def stage(self) -> Method[Any]:
        return self._stages[0 if self.is_tuning else -1]

    def start(self, preprocessor: Preprocessor | None) -> Census:
        if self.search:
            self.search.start(preprocessor)
        return self.method.start(preprocessor)

    def tune(
        self, uploads: Mapping[str, Any], preprocessor: Preprocessor | None
    ) -> None:
        """Advance the search, and at its end start the method anew with the winner."""
        search, method = self.search, self.method
        assert search is not None
        search.update(uploads)
        if search.is_finished:
            method.params = search.winner
            if isinstance(search, SearchByExact) and isinstance(method, Exact):
                method.pool = search.pool
            method.start(preprocessor)

    def privacy(self) -> str:
        return " ".join(stage.privacy() for stage in reversed(self._stages))

    def notes(self) -> list[str]:
        return [note for stage in self._stages for note in stage.notes()]

    def state(self) -> Message:
        searched = self.search.state() if self.search else {}
        return nest("method", self.method.state()) | nest("search", searched)

    def restore(self, state: Message) -> None:
        if self.search:
            self.search.restore(section(state, "search"))
            if self.search.is_finished:
                self.method.params = self.search.winner
        self.method.restore(section(state, "method"))
