"""Between users' vectors and the stored rows of a FAISS host."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import check_finite
from sid_index.hosts.adapter import BitCodec, Codec
from sid_index.hosts.contents import Blueprint
from sid_index.hosts.faiss_host.coding import coding_of
from sid_index.hosts.faiss_host.empty import deserialised, mend
from sid_index.hosts.faiss_host.forks import fork_safe
from sid_index.hosts.faiss_host.parts import Parts, normalises, take_apart
from sid_index.hosts.faiss_host.quantised import Coding
from sid_index.hosts.faiss_host.trial import SKIP_SEARCH_TABLES
from sid_index.hosts.normalising import unit_rows
from sid_index.search.vectors import Floats, Vectors


@fork_safe
def empty_parts(blueprint: Blueprint, flags: int = 0) -> Parts:
    parts = take_apart(deserialised(blueprint.arrays["empty"], flags))
    mend(parts.store)
    return parts


def code_size_for(blueprint: Blueprint) -> int:
    """As FAISS gives it; a wrapper has that of its store, and any other host that of floats."""
    if "code_size" in blueprint.settings:  # a steered index has no store in its blueprint
        return int(blueprint.settings["code_size"])
    if "empty" not in blueprint.arrays:
        return blueprint.columns * (1 if blueprint.is_binary else 4)
    parts = empty_parts(blueprint, SKIP_SEARCH_TABLES)
    return int(parts.store.code_size)


@fork_safe
def transformed(rows: Floats, transforms: list[Any]) -> Floats:
    for transform in transforms:
        if len(rows) == 0:
            rows = np.empty((0, transform.d_out), np.float32)
        else:  # FAISS's own normalisation leaves a row as it is if its squares underflow
            rows = unit_rows(rows) if normalises(transform) else transform.apply(rows)
    return rows


class FloatCodec(Codec):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self._parts = empty_parts(blueprint, SKIP_SEARCH_TABLES)
        self._transforms = self._parts.transforms[: blueprint.settings["transforms_applied"]]
        self._holds_codes = blueprint.settings["holds_codes"]
        self._only_normalises = list(map(normalises, self._transforms)) == [True]

    @cached_property
    def _coding(self) -> Coding:
        return coding_of(self._parts.best_store)

    def mapped(self, rows: Floats) -> Floats:
        if self._only_normalises:
            return unit_rows(rows)
        if self._transforms:
            rows = transformed(rows, self._transforms)
            check_finite(rows, "the vectors, once transformed by the index,")
        return rows

    @fork_safe
    def encode(self, rows: Floats) -> Vectors:
        compresses = self._holds_codes and type(self._coding) is not Coding
        return self._coding.encode(rows) if compresses else super().encode(rows)

    @fork_safe
    def to_outside(self, rows: Floats) -> NDArray[Any]:
        if len(rows) == 0:
            return np.empty((0, self.dim), np.float32)
        for transform in reversed(self._transforms):
            rows = transform.reverse_transform(rows)
        return rows


class BinaryCodec(BitCodec):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self._parts = empty_parts(blueprint)
        self._coding = coding_of(self._parts.store)

    @fork_safe
    def encode(self, rows: Floats) -> Vectors:
        return self._coding.encode(rows)
