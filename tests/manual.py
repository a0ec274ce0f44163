"""Following a page of the manual, block by block, in the current folder.

Commands run as written, with these exceptions:

- `serve` listens on a free port of 127.0.0.1. If a page has every site's `join`, they
  consent and the study runs to its end. A lone `join` goes as far as asking.
- `flwr run .` goes to a SuperLink of the test's own.
- `pip`, `make`, the project's scripts, and the commands for a SuperLink on another
  machine are only checked against the extras, targets and flags that exist.
"""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack, redirect_stdout
from io import StringIO
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd
from flower_servers import Servers, free_port
from helpers import APP_DEFAULTS, PROJECT, ROOT, command_line

from flwr_svm import load_model
from flwr_svm._config.study import Study

BIN = Path(sys.executable).parent
PATIENCE = 600  # in seconds, for a machine that is busy
SITES = ("zurich", "basel", "bern")
STUDY = """\
label = "diagnosis"
classes = ["ill", "well"]
[categories]
sex = ["female", "male"]
[sites]
"""


def blocks_of(text):
    """Return the language and the code of each fenced block."""
    return re.findall(r"^```(.*?)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def commands_of(code):
    lines = code.replace("\\\n", "").splitlines()
    commands = [re.sub(r"(^|\s)#.*", "", line).strip() for line in lines]
    return [command for command in commands if command]


def make_inputs():
    """Write the made-up tables that the pages name."""
    rng = np.random.default_rng(0)
    for index, name in enumerate([*SITES, "test", "new"]):
        is_ill = rng.random(100) < 0.5
        table = pd.DataFrame(
            {
                "patient_id": [f"P{index}{row:03}" for row in range(100)],
                "age": rng.normal(50 + 15 * is_ill, 8).round(),
                "chol": rng.normal(200 + 40 * is_ill, 30).round(),
                "sex": rng.choice(["female", "male"], 100),
                "diagnosis": np.where(is_ill, "ill", "well"),
            }
        )
        table.to_csv(f"{name}.csv", index=False)
    pd.read_csv("basel.csv").to_excel("basel.xlsx", index=False)


class Reader(ExitStack):
    """Does what a page says. On leaving `with`, it stops what is still running."""

    def __init__(self, capsys):
        super().__init__()
        self.capsys = capsys
        self.names = {"__name__": __name__}
        self.output = ""
        self.server = None
        self.fingerprint = None

    def follow(self, language, code):
        if language == "python":
            exec(code, self.names)
        elif language == "toml":
            self._save(code)
        elif language == "text":
            self._expect(code)
        else:
            assert language == "sh", f"No test follows a block of {language!r}."
            self._run_all(commands_of(code))

    def _save(self, code):
        name = code.partition("\n")[0].removeprefix("# ")
        if "AAAA..." in code:  # a roster whose keys are cut short
            code = code.partition("[sites]")[0] + "[sites]\n" + _roster()
        Path(name).write_text(code, encoding="utf-8")
        if name == "study.toml":
            Study.of(name)

    def _expect(self, code):
        """Find each line in the last output. Figures may differ between machines."""
        for line in code.splitlines():
            pattern = re.sub(r"\d+(\\\.\d+)?", r"[\\d.]+", re.escape(line))
            assert line == "..." or re.search(pattern, self.output), (line, self.output)

    def _run_all(self, commands):
        self.capsys.readouterr()
        joins = [line for line in commands if line.startswith("flwr-svm join")]
        if len(joins) > 1:
            self._finish_study(joins)
            return
        for command in commands:
            self._run(command)
        self.output = "".join(self.capsys.readouterr())

    def _run(self, command):
        words = shlex.split(command)
        match words:
            case ["flwr-svm", "serve", *_]:
                self._serve(words)
            case ["flwr-svm", "join", *_]:
                shutil.copy("run/invitation.toml", ".")
                assert command_line(words[1:]) == 1
                assert f"--accept {self.fingerprint}" in self.capsys.readouterr().err
            case ["flwr-svm", *arguments, ">" | ">>" as sign, path]:
                mode = "w" if sign == ">" else "a"
                with Path(path).open(mode) as file, redirect_stdout(file):
                    assert command_line(arguments) == 0
            case ["flwr-svm", *arguments]:
                assert command_line(arguments) == 0
            case ["flwr", "run", ".", *_]:
                _simulate(command)
            case ["flwr" | "flower-superlink" | "flower-supernode", *_]:
                _check_flower_flags(words)
            case ["python", script, *_]:
                source = (ROOT / script).read_text(encoding="utf-8")
                assert all(f'"{flag}"' in source for flag in _flags(words))
            case ["make", *arguments]:
                dry_run = ["make", "--dry-run", *arguments]
                subprocess.run(dry_run, cwd=ROOT, check=True, capture_output=True)
            case ["pip", "install" | "wheel", *_]:
                _check_requirement(words[-1])
            case _:
                raise AssertionError(f"No test follows {command!r}.")

    def _start(self, words):
        process = self.enter_context(
            subprocess.Popen(
                [BIN / words[0], *words[1:], "--wait", str(PATIENCE)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
            )
        )
        self.callback(process.kill)
        return process

    def _serve(self, words):
        if not Path("study.toml").exists():
            Path("study.toml").write_text(STUDY + _roster(), encoding="utf-8")
        words[words.index("--address") + 1] = f"127.0.0.1:{free_port()}"
        self.server = self._start(words)
        lines = []
        for line in self.server.stdout:
            lines.append(line)
            if line.startswith("Fingerprint:"):
                self.fingerprint = line.split()[1]
                return
        raise AssertionError("".join(lines))

    def _finish_study(self, joins):
        consent = ["--accept", self.fingerprint]
        sites = [self._start(shlex.split(command) + consent) for command in joins]
        for process in [*sites, self.server]:
            output, _ = process.communicate(timeout=PATIENCE)
            assert process.returncode == 0, output


def _roster():
    with redirect_stdout(StringIO()) as lines:
        for site in SITES:
            assert command_line(["keygen", site]) == 0
    return lines.getvalue()


def _simulate(command):
    folder = Path.cwd()
    with Servers(folder) as servers:
        servers.start_superlink("--insecure", "--simulation")
        subprocess.run(
            command.replace("$PWD", str(folder)),
            shell=True,
            cwd=ROOT,
            env=servers.env,
            check=True,
            timeout=PATIENCE,
        )
    load_model(folder / "out" / "model.npz")


def _flags(words):
    return [word for word in words if word.startswith("--")]


def _check_flower_flags(words):
    program, *subcommands = takewhile(re.compile("[a-z][a-z-]*").fullmatch, words)
    usage = subprocess.check_output(
        [BIN / program, *subcommands, "--help"], encoding="utf-8"
    )
    assert set(_flags(words)) <= set(re.findall("--[a-z-]+", usage))
    if "--run-config" in words:
        settings = words[words.index("--run-config") + 1]
        assert set(tomllib.loads(settings.replace(" ", "\n"))) <= set(APP_DEFAULTS)


def _check_requirement(requirement):
    project = PROJECT["project"]
    for extras in re.findall(r"\[(.+)\]", requirement):
        assert set(extras.split(",")) <= set(project["optional-dependencies"])
    if ".whl" in requirement:
        assert requirement.startswith(f"flwr_svm-{project['version']}-")
