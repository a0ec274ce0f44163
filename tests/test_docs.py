"""The manual's code blocks run, its links resolve, and its reference is whole."""

import inspect
import re
import shlex
from dataclasses import fields
from pkgutil import resolve_name

import generated
import pytest
from flwr.clientapp import ClientApp
from grid import MemoryGrid
from helpers import APP_DEFAULTS, PROJECT, ROOT
from manual import Reader, blocks_of, commands_of, make_inputs

import flwr_svm
from flwr_svm._cli.parser import make_parser
from flwr_svm._config.node import KEYS, READING_KEYS
from flwr_svm._config.options import ESTIMATOR_FLAGS, RUN_FLAGS, TUNING_FLAGS, Options

PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/*.md", "examples/*/README.md")
    for path in ROOT.glob(pattern)
)
TESTED_ELSEWHERE = {
    "docs/evaluation.md",  # in cli/test_guide.py
    "examples/message-api/README.md",  # in flower/test_examples.py
    "examples/strategy-api/README.md",
}
MARKS = {
    "README.md": [pytest.mark.simulation, pytest.mark.deployment],
    "docs/app.md": pytest.mark.deployment,
    "docs/deployment.md": pytest.mark.deployment,
    "docs/tutorial.md": pytest.mark.deployment,
}


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=MARKS.get(page, ()))
        for page in PAGES
        if page not in TESTED_ELSEWHERE and blocks_of(text_of(page))
    ],
)
def test_code_blocks_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if page != "docs/tutorial.md":  # It begins in an empty folder.
        make_inputs()
    with Reader(capsys) as reader:
        for language, code in blocks_of(text_of(page)):
            reader.follow(language, code)


def test_the_message_api_example_trains(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(blocks_of(text_of("docs/flower.md"))[0][1], names)
    assert isinstance(names["client_app"], ClientApp)
    configs = [{"partition-id": index} for index in range(3)]
    names["main"](MemoryGrid(names["client_app"], configs), None)
    assert flwr_svm.Report.load("report.json").certified


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files(page):
    """Sphinx checks the headings that they name."""
    for target in re.findall(r"\]\((?!http)([^)#]+)", text_of(page)):
        assert ((ROOT / page).parent / target).exists(), target


def test_the_readme_lists_every_page():
    table = text_of("README.md").partition("## Documentation")[2]
    assert sorted(["README.md", *re.findall(r"\]\((.+?)\)", table)]) == PAGES


def test_the_examples_in_the_help_parse():
    for _, code in blocks_of(generated.commands()):
        for command in commands_of(code):
            make_parser().parse_args(shlex.split(command.partition(" > ")[0])[1:])


@pytest.mark.parametrize(
    ("section", "keys"),
    [
        ("run config", APP_DEFAULTS),
        ("policy keys", set(KEYS) - set(READING_KEYS)),
        ("commands", []),
    ],
)
def test_every_option_is_described(section, keys):
    tables = generated.SECTIONS[section]()
    assert not re.findall(r"^.*\| (?:\..*)? \|$", tables, re.MULTILINE)
    if section == "policy keys":
        tables += text_of("docs/configuration.md")
    assert [key for key in keys if f"`{key}`" not in tables] == []


def test_the_reference_has_every_public_name():
    listed = {name for names in generated.TOPICS.values() for name in names}
    assert listed == set(flwr_svm.__all__) - {"__version__"}
    modules = {path.stem for path in (ROOT / "flwr_svm").glob("[a-z]*.py")}
    assert set(generated.MODULES) == modules
    assert flwr_svm.__version__ == PROJECT["project"]["version"]


@pytest.mark.parametrize("name", ["FederatedSVC", "FedSVM", "serverapp.FedSVM"])
def test_every_option_is_a_documented_parameter(name):
    public = resolve_name(f"flwr_svm.{name}")
    parameters = inspect.signature(public).parameters
    for option in fields(Options):
        assert parameters[option.name].default == option.default
    headings = " ".join(re.findall(r"^\s*([\w, ]+) : ", public.__doc__, re.MULTILINE))
    assert set(parameters) <= set(re.findall(r"\w+", headings))


def test_every_flag_is_a_key_of_run_config():
    flags = RUN_FLAGS | ESTIMATOR_FLAGS | TUNING_FLAGS
    assert {name.replace("_", "-") for name in flags} <= set(APP_DEFAULTS)
