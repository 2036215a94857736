"""The manifold-adaptive dimension estimator, as a plugin for sid-index."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from sid_index import Neighbourhood, gives_dimension, hookimpl


@gives_dimension
def mada(near: Neighbourhood) -> NDArray[np.float32]:
    """Manifold-adaptive estimation (Farahmand, Szepesvári and Audibert, 2007)."""
    half = near.k // 2
    inner, outer = near.radii[:, half - 1], near.radii[:, -1]
    with np.errstate(divide="ignore", invalid="ignore"):
        values = np.log(near.k / half) / np.log(outer / inner)
    # Copies give 0 or NaN, and equal radii give infinity.
    return np.nan_to_num(np.where(inner > 0, values, 1), posinf=near.k)


@hookimpl
def sid_index_estimators() -> dict[str, Callable[..., NDArray[np.float32]]]:
    return {"mada": mada}
