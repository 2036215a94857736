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
        self._fields = fields
        self._packer = struct.Struct("".join("f4x" if t == FLOAT else "q" for t in fields.values()))
        self.size = self._packer.size
        record = _RecordType(name, fields)

        @intrinsic
        def view(_: Any, address: Any) -> Any:
            return record(INT), lambda _, b, __, args: b.inttoptr(args[0], cgutils.voidptr_t)

        self.view = view

    def __call__(self, **values: Any) -> Struct:
        """Fields left out are zero, and so are pointers given as None."""
        slots = (_as_slot(values.get(name), kind) for name, kind in self._fields.items())
        return Struct(self._packer.pack(*slots), values)


def _as_slot(value: Any, kind: Any) -> Any:
    if isinstance(value, np.ndarray):
        if not value.flags.c_contiguous or value.itemsize * 8 % kind.dtype.bitwidth:
            raise TypeError(f"A {kind} cannot point to this array of {value.dtype}.")
        return value.ctypes.data
    return value.address if isinstance(value, Struct) else 0 if value is None else value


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
