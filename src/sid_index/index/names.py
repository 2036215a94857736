"""Ids that a host cannot hold, such as text. Label i then stands for name i."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.contents import Blueprint

Name = int | str  # a point's id
Namer = Callable[[NDArray[np.int64]], list[Name]]

_KEY = "names"


def with_names(blueprint: Blueprint, names: NDArray[Any]) -> Blueprint:
    """They are saved with the index, as all of a blueprint's arrays are."""
    encoded = np.frombuffer(json.dumps(names.tolist()).encode(), np.uint8)
    return replace(blueprint, arrays={**blueprint.arrays, _KEY: encoded})


def namer_of(blueprint: Blueprint) -> Namer:
    """From labels (n,) to users' ids. A label without a name is its own id."""
    names = json.loads(blueprint.arrays[_KEY].tobytes()) if _KEY in blueprint.arrays else []
    dtype = np.uint64 if blueprint.dialect == "hnswlib" else np.int64
    return lambda labels: [
        names[label] if 0 <= label < len(names) else label
        for label in labels.astype(dtype).tolist()
    ]
