"""Rehearse a study on 127.0.0.1: `serve`, and `keygen` and `join` for each file.

Every site consents, to raw rows too. Options that are not listed go to `serve`.

example:
  python simulations/deploy.py a.csv b.csv --label y --method exact -C 10 --out run
  python simulations/deploy.py a.csv b.csv c.csv --study study.toml --out run
"""

import argparse
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import tomli_w
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from flwr_svm._config.study import Study
from flwr_svm._deploy.addresses import Address
from flwr_svm._deploy.keys import public_line, write_key
from flwr_svm._simulation.splits import file_site_names

COMMAND = Path(sys.executable).with_name("flwr-svm")


class LocalStudy:
    """Runs the commands of one study in a folder, and stops them on leaving `with`.

    The server writes to the folder itself, and each site to sites/NAME below it.
    """

    def __init__(self, folder, tables, study=None):
        self.folder = Path(folder)
        self.tables = tables
        self.address = Address.free()
        self.study_file = self.folder / "sites" / "study.toml"
        self.fingerprint = None
        self.processes = []
        roster = {}
        for site in tables:
            key = Ed25519PrivateKey.generate()
            self.site_folder(site).mkdir(parents=True)
            write_key(self.key_file(site), key)
            roster[site] = public_line(key)
        study = replace(Study.of(study), sites=roster)
        self.study_file.write_text(tomli_w.dumps(study.as_dict()), encoding="utf-8")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.processes:
            with process:
                process.kill()

    def site_folder(self, site):
        return self.folder / "sites" / site

    def key_file(self, site):
        return self.site_folder(site) / "site.key"

    def serve(self, *options):
        """Start the server, and return its process. `follow` reads its output."""
        where = "--address", str(self.address), "--out", self.folder
        return self._start(subprocess.PIPE, "serve", self.study_file, *where, *options)

    def follow(self, server):
        """Yield the server's lines, and note the fingerprint among them."""
        for line in server.stdout:
            if line.startswith("Fingerprint:"):
                self.fingerprint = line.split()[1]
            yield line

    def join(self, site, *options):
        """Start a site, and return its process. Its output goes to join.log."""
        folder = self.site_folder(site)
        files = self.folder / "invitation.toml", self.tables[site]
        where = "--key", self.key_file(site), "--out", folder
        consent = "--accept", self.fingerprint, "--allow-raw-rows"
        with (folder / "join.log").open("a") as log:
            return self._start(log, "join", *files, *where, *consent, *options)

    def run(self, *options, log=print):
        """Take the study from start to end, and return whether all went well."""
        server = self.serve(*options)
        sites = {}
        for line in self.follow(server):
            log(line.rstrip())
            if self.fingerprint and not sites:
                sites = {site: self.join(site) for site in self.tables}
                self._stop_with_any_failure(server, sites.values())
        if server.wait():
            return False
        return not any(process.wait() for process in sites.values())

    def _stop_with_any_failure(self, server, sites):
        """A site that cannot read its table never joins, and the server would wait."""

        def watch(site):
            if site.wait():
                server.terminate()

        for site in sites:
            threading.Thread(target=watch, args=[site], daemon=True).start()

    def _start(self, output, *arguments):
        process = subprocess.Popen(
            [COMMAND, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        self.processes.append(process)
        return process


def main():
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--study", type=Path, help="its [sites] are replaced")
    args, options = parser.parse_known_args()
    if (args.out / "sites").exists():
        parser.error(f"{args.out} holds an earlier rehearsal; choose another folder")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    tables = dict(zip(file_site_names(args.files), args.files, strict=True))
    try:
        study = LocalStudy(args.out, tables, Study.of(args.study))
    except ValueError as error:
        parser.error(str(error))
    with study:
        has_succeeded = study.run(*options)
    print(f"Each site's output is in {study.site_folder('NAME') / 'join.log'}")
    return 0 if has_succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
