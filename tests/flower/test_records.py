import io

import numpy as np
import pytest
from flwr.app import ConfigRecord
from numpy.testing import assert_equal

from flwr_svm import SitePolicy, SVMClient
from flwr_svm._flower.records import from_content, to_content
from flwr_svm._protocol.message import compose, pack


def test_only_rows_and_large_arrays_travel_by_themselves():
    small = {f"count{index}": index for index in range(20)}
    arrays = pack(compose(rows=np.eye(2), **small, coef=np.ones(10_000), text="a"))
    content = to_content(arrays, ConfigRecord())
    assert [key.split(":")[1] for key in content["arrays"]] == ["rows", "coef"]
    assert_equal(from_content(content), arrays)


def archive():
    np.savez(stream := io.BytesIO(), request_id=1)
    return stream.getvalue()


@pytest.mark.parametrize("blob", [b"", b"junk", archive()], ids=len)
def test_a_garbled_request_is_refused_at_the_gate_and_logged(blob, tmp_path):
    content = to_content(pack(compose(purpose="set-up", request_id=1)), ConfigRecord())
    content["small-arrays"]["000002:request_id"] = blob
    policy = SitePolicy(allow_raw_rows=True, send_log=tmp_path / "log")
    SVMClient(np.eye(2), [0, 1], "a", policy=policy).fit(from_content(content), {})
    assert "not a whole" in policy.send_log.read_text()
