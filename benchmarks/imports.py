"""The time that a site takes to import us, beside Flower's client and sklearn.svm."""

import resource
import subprocess
import sys

BASELINE = "import flwr.client, sklearn.svm"
OURS = ("from flwr_svm import SVMClient", "import flwr_svm._app.client_app")
N_REPEATS = 9


def cpu_seconds(code):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-c", code], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    runs = [[cpu_seconds(code) for code in (BASELINE, *OURS)] for _ in range(N_REPEATS)]
    baseline, *ours = map(min, zip(*runs, strict=True))
    print(f"{BASELINE}: {baseline:.2f} CPU s")
    for code, seconds in zip(OURS, ours, strict=True):
        print(f"{code}: {seconds / baseline:.2f} times that")
