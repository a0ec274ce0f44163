"""All that differs between classification, regression and novelty detection."""

from .._svm.params import Params
from .base import Task
from .classification import Classification
from .novelty import Novelty
from .regression import Regression

__all__ = ["TASKS", "Task", "task_of"]

TASKS: dict[str, Task] = {
    it.name: it for it in (Classification(), Regression(), Novelty())
}


def task_of(params: Params) -> Task:
    return TASKS[params.task]
