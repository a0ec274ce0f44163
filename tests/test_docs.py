"""The manual's examples run, and its reference is whole."""

import inspect
import re
from dataclasses import fields
from importlib import import_module

import pytest
from helpers import APP_DEFAULTS, PROJECT, ROOT

import flwr_svm
from flwr_svm._config.node import KEYS
from flwr_svm._config.options import ESTIMATOR_FLAGS, RUN_FLAGS, TUNING_FLAGS, Options

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, {})
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_every_config_key_is_described():
    text = (ROOT / "docs" / "configuration.md").read_text(encoding="utf-8")
    assert [key for key in (*APP_DEFAULTS, *KEYS) if f"`{key}`" not in text] == []


def public_names():
    for module in ("", ".serverapp", ".clientapp", ".sensitivity", ".plotting"):
        home = import_module(f"flwr_svm{module}")
        for name in set(home.__all__) - {"__version__"}:
            yield f"{module}.{name}".lstrip("."), (public := getattr(home, name))
            for method in vars(public) if inspect.isclass(public) else ():
                is_own = name in ("Model", "Report") or method in ("fit", "start")
                if (
                    is_own
                    and callable(member := getattr(public, method))
                    and method[0] != "_"
                ):
                    yield f"{module}.{name}.{method}".lstrip("."), member


def signature_of(function):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters)).replace("'", '"')


def test_the_reference_has_every_public_name_and_no_other():
    text = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    listed = dict(re.findall(r"^- `([\w.]+)(\(.*?\))?`: \S", text, re.MULTILINE))
    assert listed.pop("__version__") == ""
    assert listed == {
        name: "" if name in ("Model", "Report") else signature_of(public)
        for name, public in public_names()
    }
    assert flwr_svm.__version__ == PROJECT["project"]["version"]


@pytest.mark.parametrize("name", ["FederatedSVC", "FedSVM", "serverapp.FedSVM"])
def test_every_option_is_a_documented_parameter(name):
    public = dict(public_names())[name]
    parameters = inspect.signature(public).parameters
    for option in fields(Options):
        assert parameters[option.name].default == option.default
    headings = " ".join(re.findall(r"^\s*([\w, ]+) : ", public.__doc__, re.MULTILINE))
    assert set(parameters) <= set(re.findall(r"\w+", headings))


def test_every_flag_is_a_key_of_run_config():
    flags = RUN_FLAGS | ESTIMATOR_FLAGS | TUNING_FLAGS
    assert {name.replace("_", "-") for name in flags} <= set(APP_DEFAULTS)
