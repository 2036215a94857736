"""Running an estimator, and holding it to its contract."""

from dataclasses import replace
from typing import Any

import numpy as np

from sid_index import hooks
from sid_index.dimension.degenerate import LEAST_NEIGHBOURS, with_near_copies_at_zero
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.progress import stage
from sid_index.search.vectors import Floats


def measure(estimator: str, near: Neighbourhood, **options: Any) -> Floats:
    """Run an estimator on a checked neighbourhood, unless that is too small to mean anything."""
    if near.k < LEAST_NEIGHBOURS:
        raise ValueError(
            f"An estimate needs k of at least {LEAST_NEIGHBOURS}, and so at least "
            f"{LEAST_NEIGHBOURS + 1} distinct points, but each row has {near.k} neighbours. "
            "Raise k, or pass more points."
        )
    with stage(f"Estimating ({estimator})"):
        values = run_estimator(estimator, near, **options)
    return values if near.queries is not None or near.originals is None else values[near.originals]


def run_estimator(name: str, neighbourhood: Neighbourhood, **options: Any) -> Floats:
    """One finite value (rows,) for each row of the neighbourhood."""
    provided = hooks.find("estimators", name)
    if len(neighbourhood) == 0:
        return np.empty(0, np.float32)
    result = provided.call(_read_only(with_near_copies_at_zero(neighbourhood)), **options)
    try:
        values = np.asarray(result).astype(np.float32, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise provided.fault(f"returned a {type(result).__name__}, not real numbers") from error
    if values.shape != (len(neighbourhood),):
        raise provided.fault(
            f"returned shape {values.shape}, not one value per row: ({len(neighbourhood)},)"
        )
    if not np.isfinite(values).all():
        row = np.argmin(np.isfinite(values))
        raise provided.fault(f"returned {values[row]} for row {row}; NaN and infinity are refused")
    return values


def _read_only(near: Neighbourhood) -> Neighbourhood:
    """Other estimators, and the index that is being built, go on to use the same arrays."""
    ids, radii = near.ids.view(), near.radii.view()
    ids.flags.writeable = radii.flags.writeable = False
    return replace(near, ids=ids, radii=radii)


def first_estimate(name: str, neighbourhood: Neighbourhood) -> Floats:
    """Run one estimator inside another, to which any `stored_values` belong."""
    return run_estimator(name, replace(neighbourhood, stored_values=None))
