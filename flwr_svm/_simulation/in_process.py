"""A whole run on simulated sites, in one process."""

from collections.abc import Callable, Sequence
from typing import Any

from .._config.options import Options
from .._config.policy import SitePolicy
from .._server.driver import Driver
from .._site.site import check_policy
from .._utils.typing import DPHook
from .rehearsal import with_masks_chosen
from .transport import Part, build_sites, run_in_process


def simulate(
    options: Options,
    parts: Sequence[Part],
    eval_set: Any,
    policy: SitePolicy,
    dp_hook: DPHook | None = None,
    log: Callable[[str], None] | None = None,
) -> Driver:
    """Build a site for each part of the data, and train on them.

    Parameters
    ----------
    options : Options
    parts : sequence of Part
        One for each site.
    eval_set : tuple (X_test, y_test), EvalSets or None
        Test rows on the server.
    policy : SitePolicy
        That of every site. For masks, each gets a made-up key as well.
    dp_hook : callable, default=None
        That of every site; see `SVMClient`.
    log : callable, default=None
        Called with each line of progress.

    Returns
    -------
    driver : Driver
        The finished run, with its model and its report.
    """
    check_policy(policy)
    options = with_masks_chosen(options, parts, eval_set, policy)
    driver = Driver(options, eval_set, log=log)
    run_in_process(driver, build_sites(driver, parts, policy, dp_hook))
    return driver
