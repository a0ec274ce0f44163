"""Kernel support vector machines, trained across sites on Flower.

`FederatedSVC`, `FederatedSVR` and `FederatedOneClassSVM` are scikit-learn estimators
that simulate the sites in one process. `FedSVM` and `SVMClient` run the same training
on Flower. Both routes end with a `Model` and a `Report`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._version import __version__

if TYPE_CHECKING:
    from ._config.policy import SitePolicy as SitePolicy
    from ._config.privacy import Privacy as Privacy
    from ._config.tuning import Tuning as Tuning
    from ._estimator import FederatedOneClassSVM as FederatedOneClassSVM
    from ._estimator import FederatedSVC as FederatedSVC
    from ._estimator import FederatedSVR as FederatedSVR
    from ._flower.client import SVMClient as SVMClient
    from ._flower.strategy import FedSVM as FedSVM
    from ._flower.strategy import model_from_parameters as model_from_parameters
    from ._model.model import Model as Model
    from ._model.model import load_model as load_model
    from ._privacy.noise import GaussianNoise as GaussianNoise
    from ._report.report import Report as Report


# Names load on first use: a deployed site starts a new process for every message,
# and a program that only predicts has no use for Flower.
_MODULE_OF = {
    "FedSVM": "._flower.strategy",
    "FederatedOneClassSVM": "._estimator",
    "FederatedSVC": "._estimator",
    "FederatedSVR": "._estimator",
    "GaussianNoise": "._privacy.noise",
    "Model": "._model.model",
    "Privacy": "._config.privacy",
    "Report": "._report.report",
    "SVMClient": "._flower.client",
    "SitePolicy": "._config.policy",
    "Tuning": "._config.tuning",
    "load_model": "._model.model",
    "model_from_parameters": "._flower.strategy",
}
__all__ = [*_MODULE_OF, "__version__"]


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
