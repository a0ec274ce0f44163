"""Running the command in a folder of its own."""

import shlex

import pytest
from helpers import command_line


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line, check its exit status, and return what it wrote."""
    monkeypatch.chdir(tmp_path)

    def run(command, *paths, status=0):
        code = command_line([*shlex.split(command), *map(str, paths)])
        captured = capsys.readouterr()
        assert code == status, captured.err
        return captured

    return run
