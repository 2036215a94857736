"""Heaps of keys in flat memory, with the greatest key first."""

from sid_index.kernels.compiler import inline
from sid_index.kernels.memory import Pointer
from sid_index.search.keys import key_cost, key_row


@inline
def replace_worst(heap: Pointer, size: int, key: int) -> None:
    _sink(heap, size, 0, key)


@inline
def heapify(keys: Pointer, size: int) -> None:
    for at in range(size // 2 - 1, -1, -1):
        _sink(keys, size, at, keys[at])


@inline
def _sink(heap: Pointer, size: int, at: int, key: int) -> None:
    child = 2 * at + 1
    while child < size:
        child += heap[min(child + 1, size - 1)] > heap[child]
        if heap[child] <= key:
            break
        heap[at], at, child = heap[child], child, 2 * child + 1
    heap[at] = key


@inline
def unpack(heap: Pointer, k: int, costs: Pointer) -> None:
    """Sort a heap in place, and split its keys into rows and costs."""
    for size in range(k - 1, -1, -1):
        worst = heap[0]
        replace_worst(heap, size, heap[size])
        heap[size], costs[size] = key_row(worst), key_cost(worst)
