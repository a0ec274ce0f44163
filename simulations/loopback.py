"""Import this before Flower or Ray, to keep a simulation on this machine.

Left alone, Flower posts telemetry and checks for updates, and Ray listens on the
machine's network address and asks cloud metadata services where it runs.
"""

import atexit
import os
import site
import tempfile
from pathlib import Path

# Ray skips the metadata requests only if this file is in the home folder, so the
# process and its children get a home of their own.
_home = tempfile.TemporaryDirectory(prefix="flwr-svm-home-")
atexit.register(_home.cleanup)
Path(_home.name, "ray_bootstrap_config.yaml").write_text("{}\n")

os.environ.update(
    PYTHONUSERBASE=site.getuserbase(),  # Packages in the real home stay importable.
    HOME=_home.name,
    FLWR_HOME=str(Path(_home.name, ".flwr")),
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # Binds 127.0.0.1, on Linux too.
)
