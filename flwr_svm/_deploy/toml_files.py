"""Reading the TOML files of a study."""

import tomllib
from pathlib import Path
from typing import Any

import webencodings

MAX_BYTES = 2**23  # An invitation holds a study file, which may have half of this.


def read_toml(path: Path, way_out: str) -> dict[str, Any]:
    """Parse a file, with or without a byte order mark. `way_out` ends each error."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(
                f"{path} is over the limit of {MAX_BYTES:,} bytes. {way_out}"
            )
        text, _ = webencodings.decode(content, "utf-8", "strict")
        return tomllib.loads(text)
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text. {way_out}") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}. {way_out}") from None
