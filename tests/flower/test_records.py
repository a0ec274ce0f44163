import numpy as np
from flwr.app import ConfigRecord
from numpy.testing import assert_equal

from flwr_svm._flower.records import from_content, to_content
from flwr_svm._protocol.message import compose, pack


def test_only_rows_and_large_arrays_travel_by_themselves():
    small = {f"count{index}": index for index in range(20)}
    arrays = pack(compose(rows=np.eye(2), **small, coef=np.ones(10_000), text="a"))
    content = to_content(arrays, ConfigRecord())
    assert [key.split(":")[1] for key in content["arrays"]] == ["rows", "coef"]
    assert_equal(from_content(content), arrays)
