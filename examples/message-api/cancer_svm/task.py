"""The data: a local table, split over the sites by a `flwr-datasets` partitioner."""

from datasets import Dataset
from flwr_datasets.partitioner import DirichletPartitioner
from sklearn.datasets import load_breast_cancer


def load_site(index, n_sites):
    """Return a site's training rows and labels, then its test rows and labels."""
    partitioner = DirichletPartitioner(n_sites, "target", alpha=1.0, seed=0)
    partitioner.dataset = Dataset.from_pandas(load_breast_cancer(as_frame=True).frame)
    X = partitioner.load_partition(index).to_pandas()
    y = X.pop("target")
    is_test = X.index % 5 == 0
    return X[~is_test], y[~is_test], X[is_test], y[is_test]
