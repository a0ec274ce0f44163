"""Light noise on sums, which keeps a server from fitting rows to them.

It gives no formal guarantee. It comes from a keyed stream, so that a repeated request
or run gets the same noise, and nothing is gained by asking again.
"""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import ndtri

from .._protocol.message import FLOATS, Message, compose, digest, message_fields
from .._utils.typing import Array

# Sums and noise are rounded to so many steps a deviation. Sums that round alike get
# the same reply, and the low bits of a reply tell nothing.
STEPS = 256


def perturb(
    sums: Message, deviations: Mapping[str, float], key: bytes, query: Message
) -> Message:
    """Add Gaussian noise to each entry of some sums.

    The stream depends on the sums and the deviations too. Otherwise one draw could lie
    on two values, or at two scales, and cancel.

    Parameters
    ----------
    sums : dict of str to ndarray
    deviations : mapping of str to float
        For each sum that is to get noise.
    key : bytes
        A secret of the site.
    query : dict of str to ndarray
        What was asked, without anything that differs from run to run.

    Returns
    -------
    sums : dict of str to ndarray
    """
    grids = {
        name: _without_low_bits(np.array(deviation / STEPS))
        for name, deviation in deviations.items()
        if deviation
    }
    # Adding zero turns -0.0 into 0.0, whose bytes differ.
    steps = {name: np.rint(sums[name] / grid) + 0.0 for name, grid in grids.items()}
    asked = {name: _without_low_bits(array) for name, array in query.items()}
    seed = digest(
        key, *message_fields(asked), *message_fields(grids), *message_fields(steps)
    )
    perturbed = {}
    for name, grid in grids.items():
        noise = standard_normal([digest(seed, name)], steps[name].size)
        noise = noise.reshape(steps[name].shape)
        perturbed[name] = (steps[name] + np.rint(STEPS * noise)) * grid
    return sums | compose(**perturbed)


def _without_low_bits(values: Array) -> Array:
    """Round floats to 20 bits, so that another machine's rounding changes no noise."""
    if values.dtype.kind != FLOATS:
        return values
    fractions, exponents = np.frexp(values)
    return np.asarray(np.ldexp(np.rint(fractions * 2**20) + 0.0, exponents - 20))


def standard_normal(seeds: Sequence[bytes], size: int) -> Array:
    """Draw `size` values for each seed, in shape (n_seeds, size).

    They come from SHAKE-256. A NumPy generator's state follows from its output.
    """
    stream = b"".join(hashlib.shake_256(seed).digest(4 * size) for seed in seeds)
    uniform = (np.frombuffer(stream, "<u4") + 0.5) / 2**32
    return np.asarray(ndtri(uniform).reshape(len(seeds), size))
