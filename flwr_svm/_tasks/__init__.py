"""All that differs between classification, regression and novelty detection."""

from .._svm.params import Params
from .base import Task
from .classification import Classification
from .novelty import Novelty
from .regression import Regression

__all__ = ["TASKS", "Task", "task_of"]

TASKS: dict[str, Task] = {
    task.name: task for task in (Classification(), Regression(), Novelty())
}


def task_of(params: Params) -> Task:
    """Return the task of the estimator that has these parameters."""
    return TASKS[params.task]
