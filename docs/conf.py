"""Sphinx's settings. `make docs` builds the site.

The source folder is the repository, so a link works alike in the site and in Markdown.
"""

import re
import shutil
import sys
from pathlib import Path

from numpydoc.docscrape_sphinx import SphinxDocString

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "docs")]

from generated import SECTIONS  # noqa: E402

import flwr_svm  # noqa: E402

project = "flwr-svm"
release = flwr_svm.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]

root_doc = "README"
include_patterns = ["*.md", "docs/*.md", "examples/*/README.md"]
exclude_patterns = [".*", "build", "dist", "out"]
myst_heading_anchors = 3
smartquotes = False  # Values such as "exact" must be fit to copy.

default_role = "literal"  # Docstrings put code in single backticks.
autodoc_typehints = "none"
numpydoc_show_class_members = False
numpydoc_class_members_toctree = False

# For a property, numpydoc would replace the class's entry with the property's summary.
_process_param = SphinxDocString._process_param
SphinxDocString._process_param = lambda self, name, text, _: _process_param(
    self, name, text, False
)

html_theme = "furo"
html_title = f"flwr-svm {release}"
html_show_copyright = False
html_copy_source = False
html_use_index = False
html_domain_indices = False


def sidebar(readme):
    """Make a toctree of each row in the README's table of pages."""
    table = readme.partition("## Documentation")[2]
    trees = []
    for caption, links in re.findall(r"^\| (.+?) \| (\[.+) \|$", table, re.MULTILINE):
        pages = re.findall(r"\[(.+?)\]\((.+?)\.md\)", links)
        entries = "".join(f"{title} <{page}>\n" for title, page in pages)
        trees.append(f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n{entries}```\n")
    return "".join(trees)


def complete_page(app, name, source):
    """Put in what plain Markdown lacks: the generated sections, and the sidebar."""
    source[0] = re.sub(
        r"<!-- generated: (.+) -->", lambda match: SECTIONS[match[1]](), source[0]
    )
    if name == root_doc:
        source[0] += sidebar(source[0])


def add_index(app, error):
    if error is None:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", complete_page)
    app.connect("build-finished", add_index)
