"""scikit-learn estimators that train across simulated sites, in one process."""

from .classes import FederatedOneClassSVM, FederatedSVC, FederatedSVR

__all__ = ["FederatedOneClassSVM", "FederatedSVC", "FederatedSVR"]
