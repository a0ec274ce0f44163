"""`flwr-svm keygen`: make a site's key, and print its line for the study file."""

from argparse import Namespace
from pathlib import Path

import tomli_w
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from .._deploy.keys import public_line, write_key
from .._secagg.identity import read_key
from .._utils.validation import MAX_NAME_LENGTH, is_site_name
from .terminal import say

_NOT_IN_FILE_NAMES = set('/\\:*?"<>|')


def run(args: Namespace) -> None:
    """Write the key unless it exists, and print the line to standard output."""
    name = args.name
    if not is_site_name(name) or name != name.strip():
        raise ValueError(
            f"A site's name must be 1 to {MAX_NAME_LENGTH} printable characters, with "
            f"no space at either end; got {name!r}."
        )
    if args.key is None and _NOT_IN_FILE_NAMES.intersection(name):
        raise ValueError(
            f"{name!r} cannot be a file's name. Choose a simpler one, or name the file "
            "with `key`."
        )
    path = args.key or Path(f"{name}.key")
    if path.exists():
        key = read_key(path)
        say(f"{path} exists, and is kept.")
    else:
        key = Ed25519PrivateKey.generate()
        write_key(path, key)
        say(f"Wrote {path}. Keep it secret, and use it for every study on these data.")
    say("Send the coordinator this line, for the [sites] of the study file:")
    print(tomli_w.dumps({name: public_line(key)}), end="")
