"""The reference, as Markdown made from the code.

In a page, `<!-- generated: NAME -->` stands for the result of `SECTIONS[NAME]()`.
"""

import argparse
import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path

from numpydoc.docscrape import NumpyDocString

from flwr_svm import SitePolicy
from flwr_svm._cli.parser import make_parser
from flwr_svm._config import options

PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"
FLAGS = (
    options.RUN_FLAGS
    | options.ESTIMATOR_FLAGS
    | options.TUNING_FLAGS
    | options.READING_FLAGS
)
# The names of flwr_svm by topic. The other public modules follow, each under its name.
TOPICS = {
    "Estimators": ["FederatedSVC", "FederatedSVR", "FederatedOneClassSVM", "Tuning"],
    "Results": ["Model", "load_model", "Report"],
    "Privacy": ["SitePolicy", "Privacy", "GaussianNoise"],
    "Flower": ["FedSVM", "SVMClient", "model_from_parameters"],
}
MODULES = ["serverapp", "clientapp", "plotting", "sensitivity"]
# Flower's and scikit-learn's own manuals describe these methods.
HOOKS = re.compile("(aggregate|configure|initialize|set)_.*|evaluate|summary")


def public_names():
    """Return each heading of the Python reference, with the full names below it."""
    names = {
        topic: [f"flwr_svm.{name}" for name in members]
        for topic, members in TOPICS.items()
    }
    for module in MODULES:
        path = f"flwr_svm.{module}"
        names[f"`{path}`"] = [f"{path}.{name}" for name in import_module(path).__all__]
    return names


def python_api():
    parts = []
    for heading, names in public_names().items():
        directives = "\n".join(map(_autodoc, names))
        parts.append(f"## {heading}\n\n```{{eval-rst}}\n{directives}```\n")
    return "\n".join(parts)


def _autodoc(path):
    module, _, name = path.rpartition(".")
    public = getattr(import_module(module), name)
    if not inspect.isclass(public):
        return f".. autofunction:: {path}\n"
    methods = [
        name
        for name, method in inspect.getmembers(public, _is_method)
        if not name.startswith("_")
        and method.__module__.startswith("flwr_svm")
        and not HOOKS.fullmatch(name)
    ]
    # Model and Report have no public constructor.
    signature = "()" if name in ("Model", "Report") else ""
    members = f"   :members: {', '.join(methods)}\n"
    return f".. autoclass:: {path}{signature}\n{members if methods else ''}"


def _is_method(member):
    return inspect.isfunction(member) or inspect.ismethod(member)


def commands():
    (subparsers,) = make_parser()._subparsers._group_actions
    parts = []
    for name, parser in subparsers.choices.items():
        parts.append(f"## {name}\n\n{parser.description}\n")
        examples = textwrap.dedent(parser.epilog.partition("\n")[2])
        parts.append(f"```sh\n{examples}```\n")
        for group in parser._action_groups:
            rows = [
                (_usage(action), _meaning(action.help, action.choices))
                for action in group._group_actions
                if action.dest != "help"
            ]
            if rows:
                title = group.title[0].upper() + group.title[1:]
                parts.append(f"{_escape(group.description or '')}\n")
                parts.append(_table([title, "Meaning"], rows))
    return "\n".join(parts)


def _usage(action: argparse.Action):
    if not action.option_strings:
        return f"`{action.metavar}{' ...' if action.nargs == '+' else ''}`"
    value = "" if action.nargs == 0 else f" {action.metavar or 'VALUE'}"
    usage = ", ".join(f"`{flag}{value}`" for flag in action.option_strings)
    return f"{usage} (required)" if action.required else usage


def run_config():
    """Describe each key of pyproject.toml by the comment above it, or by its flag."""
    text = PYPROJECT.read_text(encoding="utf-8")
    text = text.partition("[tool.flwr.app.config]\n")[2].partition("\n[")[0]
    flags = {options.config_key(name): flag for name, flag in FLAGS.items()}
    parts = []
    for title, body in re.findall(r"^## (.+)\n((?:.+\n)+)", text, re.MULTILINE):
        rows = []
        for comment, key, default in re.findall(r"((?:# .+\n)*)(\S+) = (.+)\n", body):
            if comment:
                meaning = _meaning(comment.removeprefix("# ").replace("\n# ", " "))
            else:
                meaning = _meaning(flags[key].help, flags[key].choices, flags[key].type)
            rows.append((f"`{key}`", f"`{default}`", meaning))
        parts.append(f"### {title}\n\n{_table(['Key', 'Default', 'Meaning'], rows)}")
    return "\n".join(parts)


def policy_keys():
    rows = []
    for name, kind, lines in NumpyDocString(inspect.getdoc(SitePolicy))["Parameters"]:
        default = kind.partition("default=")[2].lower()
        default = "" if default == "none" else f"`{default}`"
        rows.append((f"`{options.config_key(name)}`", default, " ".join(lines)))
    return _table(["Key", "Default", "Meaning"], rows)


def _meaning(text, choices=None, kind=str):
    text = _escape((text or "").strip())
    if text.partition(" ")[0].isalpha():
        text = text[0].upper() + text[1:]
    if choices and kind is not bool:
        listed = ", ".join(f"`{choice}`" for choice in choices)
        return f"{text}. Values: {listed}"
    return text


def _escape(text):
    """Set flags as code, where their two hyphens cannot become a dash."""
    return re.sub(r"--[a-z-]+(=\S+)?", r"`\g<0>`", text)


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


SECTIONS = {
    "Python API": python_api,
    "commands": commands,
    "run config": run_config,
    "policy keys": policy_keys,
}
