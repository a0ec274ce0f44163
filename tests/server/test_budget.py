"""The server's account of a private run, against sums worked out by hand."""

import pytest

from flwr_svm import Privacy
from flwr_svm._federation.program import Replies, Step
from flwr_svm._server.budget import Budget

PRIVACY = Privacy(2.0, 1e-5, (0, 1), [0, 1])


def take_step(budget, share):
    budget.open(Step({}, shares=[share]))
    cost = budget.charge([share]).sum()
    budget.settle(Replies(["a"]), n_sharing=1)
    return cost


def test_the_steps_after_a_lost_one_share_what_is_left():
    budget = Budget(PRIVACY, is_repeatable=False)
    first = take_step(budget, 0.2)
    budget.open(Step({}, shares=[0.4]))
    lost = budget.charge([0.4]).sum()
    assert budget.reservation == pytest.approx(0.4 * budget.total)

    budget.lose_step()
    assert budget.reservation == pytest.approx(0.4 * budget.total)
    later = [take_step(budget, 0.4), take_step(budget, 0.4)]
    assert later == pytest.approx([0.2 * budget.total] * 2)
    assert first + lost + sum(later) == pytest.approx(budget.total)
    assert budget.epsilon == pytest.approx(2)
