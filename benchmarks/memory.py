"""Peak memory of training on 200,000 rows, beside a full kernel matrix's size."""

import sys

from common import peak_bytes
from sklearn.datasets import make_classification

from flwr_svm import FederatedSVC

N_ROWS = 200_000
LIMIT = 1e9

X, y = make_classification(N_ROWS, 20, class_sep=2, flip_y=0.005, random_state=0)
clf = FederatedSVC(n_sites=20, random_state=0, verbose=True).fit(X, y)

peak = peak_bytes()
full = 8 * N_ROWS * len(clf.model_.support_vectors_)
print(
    f"Peak memory {peak / 1e6:,.0f} MB; all rows by all vectors {full / 1e6:,.0f} MB."
)
sys.exit(peak >= LIMIT or not clf.report_.certified)
