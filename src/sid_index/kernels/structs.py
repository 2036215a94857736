"""Structs of numbers and pointers, filled in by Python and read by kernels.

A kernel that takes a struct's address is called in a fraction of the time that Numba needs to
unbox a dozen arrays, and it compiles once, whatever kind of array each pointer came from.
"""

import struct
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

from sid_index.kernels.memory import FLOAT, INT

Record = Any  # in a kernel: a struct, whose fields are attributes

_SLOT = 8  # bytes per field


class Struct:
    """A filled-in layout. It keeps alive every array and struct that it points to."""

    def __init__(self, packed: bytes, values: dict[str, Any]) -> None:
        self.values = values
        self._memory = np.frombuffer(bytearray(packed), np.uint8)
        self.address: int = self._memory.ctypes.data

    def __reduce__(self) -> Any:
        raise TypeError("A struct holds addresses, so it cannot be copied. Copy its arrays.")


class StructType:
    """The fields of a struct. Call it to fill one in; in a kernel, `view(address)` opens one."""

    def __init__(self, name: str, /, **fields: Any) -> None:
        self._name = name
        self._slots = {name: (at, _dtypes_of(t)) for at, (name, t) in enumerate(fields.items())}
        self._packer = struct.Struct("".join("f4x" if t == FLOAT else "q" for t in fields.values()))
        self.size = self._packer.size
        record = _RecordType(name, fields)

        @intrinsic
        def view(_: Any, address: Any) -> Any:
            return record(INT), lambda _, b, __, args: b.inttoptr(args[0], cgutils.voidptr_t)

        self.view = view

    def __call__(self, **values: Any) -> Struct:
        """Fields left out are zero, and so are pointers given as None."""
        slots: list[Any] = [0] * len(self._slots)
        for name, value in values.items():
            if name not in self._slots:
                raise TypeError(f"{self._name} has no field {name!r}, only {list(self._slots)}.")
            at, dtypes = self._slots[name]
            if value is None:
                continue
            if dtypes:
                slots[at] = self._address(name, value, dtypes)
            elif isinstance(value, np.ndarray):
                raise TypeError(f"{self._name}.{name} is a number, but was given an array.")
            else:
                slots[at] = value.address if isinstance(value, Struct) else value
        return Struct(self._packer.pack(*slots), values)

    def _address(self, name: str, array: Any, dtypes: tuple[np.dtype[Any], ...]) -> int:
        if isinstance(array, np.ndarray) and array.dtype in dtypes and array.flags.c_contiguous:
            return array.ctypes.data
        given = type(array).__name__
        if isinstance(array, np.ndarray):
            given = f"{'an' if array.flags.c_contiguous else 'a strided'} array of {array.dtype}"
        raise TypeError(
            f"{self._name}.{name} needs a contiguous array of {dtypes[0]}, not {given}."
        )


def _dtypes_of(field: Any) -> tuple[np.dtype[Any], ...]:
    """What a pointer field may point to. Integers may differ in sign, as padded links do."""
    if not isinstance(field, types.CPointer):
        return ()
    own = np.dtype(field.dtype.name)
    if own.kind == "f":
        return (own,)
    others = [f"{'u' if own.kind == 'i' else 'i'}{own.itemsize}"]
    if own == np.uint8:  # flags, and stored vectors of any form
        others += ["bool", "float16", "float32"]
    return own, *map(np.dtype, others)


class _RecordType(types.Type):
    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.fields = fields
        super().__init__(f"{name}Struct")

    @property
    def key(self) -> Any:
        return self.name, tuple(self.fields.items())


register_model(_RecordType)(models.OpaqueModel)


@infer_getattr
class _Fields(AttributeTemplate):
    key = _RecordType

    def generic_resolve(self, record: _RecordType, name: str) -> Any:
        return record.fields.get(name)


def _field(context: Any, builder: Any, record: _RecordType, start: Any, name: str) -> Any:
    slot = builder.gep(start, [cgutils.intp_t(_SLOT * list(record.fields).index(name))])
    return builder.bitcast(slot, context.get_value_type(record.fields[name]).as_pointer())


@lower_getattr_generic(_RecordType)
def _read(context: Any, builder: Any, record: _RecordType, start: Any, name: str) -> Any:
    return builder.load(_field(context, builder, record, start, name))


@lower_setattr_generic(_RecordType)
def _write(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    record, given = signature.args
    value = context.cast(builder, args[1], given, record.fields[name])
    builder.store(value, _field(context, builder, record, args[0], name))
