"""Torch tensors as results, which FAISS gives once `faiss.contrib.torch_utils` is imported."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray


def torch_if_wanted() -> Any:
    """The torch module, if FAISS has been told to use it."""
    return getattr(sys.modules.get("faiss.contrib.torch_utils"), "torch", None)


def like(queries: Any, result: NDArray[Any], out: Any = None) -> Any:
    """`result` in `out`, if that is given, or else as the same kind of array as `queries`."""
    if out is not None:
        if tuple(out.shape) != result.shape:
            raise ValueError(f"The output has shape {tuple(out.shape)}, but needs {result.shape}.")
        np.copyto(np.asarray(out), result)
        return out
    if (torch := torch_if_wanted()) is None or not isinstance(queries, torch.Tensor):
        return result
    return torch.from_numpy(result.view(np.int64) if result.dtype == np.uint64 else result)
