"""The data. In a project of your own, read each site's table here."""

from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split


def load_split():
    X, y = load_wine(return_X_y=True, as_frame=True)
    return train_test_split(X, y, stratify=y, random_state=0)


def load_site(index):
    X, _, y, _ = load_split()
    return X[y == index], y[y == index]


def load_test():
    _, X, _, y = load_split()
    return X, y
