"""Real identity keys and study files, for sites in memory."""

import json

from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from helpers import nodes_of

from flwr_svm import SitePolicy


def write_key(path, key=None, encryption=None):
    """Write a key as ssh-keygen does, and return the line of its .pub file."""
    key = key or Ed25519PrivateKey.generate()
    form = forms.Encoding.PEM, forms.PrivateFormat.OpenSSH
    path.write_bytes(key.private_bytes(*form, encryption or forms.NoEncryption()))
    form = forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH
    return f"{key.public_key().public_bytes(*form).decode()} someone@{path.name}"


def write_study(path, **content):
    """JSON's lists and strings are TOML's too."""
    tables = {key: value for key, value in content.items() if isinstance(value, dict)}
    lines = _assignments({key: content[key] for key in content if key not in tables})
    for name, table in tables.items():
        lines += [f"[{name}]", *_assignments(table)]
    path.write_text("\n".join(lines))
    return path


def _assignments(table):
    return [f"{key} = {json.dumps(value)}" for key, value in table.items()]


class Consortium:
    """Sites s0, s1 ... with a key each, and one study file."""

    def __init__(self, folder, n_sites=3, seed=0, **content):
        self.folder, self.n_sites = folder, n_sites
        self.roster = {}
        for index in range(n_sites):  # A site's folds follow from its key.
            key = Ed25519PrivateKey.from_private_bytes(16 * bytes([seed, index]))
            self.roster[f"s{index}"] = write_key(folder / f"s{index}", key)
        self.content = {"classes": [0, 1], "sites": self.roster} | content
        self.study = write_study(folder / "study.toml", **self.content)

    def policy(self, site, is_private=False, **changes):
        rules = {"allow_sums": True}
        if is_private:
            ledger = self.folder / f"{site}.ledger"
            rules = {"max_epsilon": 50, "delta": 1e-5, "ledger": ledger}
        masks = {"study": self.study, "identity_key": self.folder / site}
        return SitePolicy(**rules | masks | changes)

    def other_study(self, **changes):
        return write_study(self.folder / "other.toml", **self.content | changes)

    def nodes(self, X, y, **options):
        nodes = nodes_of(X, y, self.n_sites)
        for node in nodes:
            node.options["policy"] = self.policy(node.site, **options)
        return nodes
