"""Writes the saved file of the present format version: python tests/storage/make_fixture.py

Once a version is released, its file must never be written again.
"""

from pathlib import Path
from unittest import mock

import numpy as np

import sid_index
from sid_index.storage.container import VERSION

FOLDER = Path(__file__).parent
COUNT = 400


def main():
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 256, (COUNT + 5, 8)).astype(np.float32)
    rows[9] = rows[3]
    with mock.patch("sid_index.core.fitting.wants_graph", return_value=True):  # though it is small
        index = sid_index.build(rows[:COUNT], "IDMap2,HNSW4,Flat", ids=np.arange(COUNT) * 2)
    index.add_with_ids(rows[COUNT:], np.arange(COUNT, COUNT + 5) * 2)
    index.remove_ids([20])
    index.save(FOLDER / f"version-{VERSION}.sid")
    np.save(FOLDER / f"version-{VERSION}.npy", rows.astype(np.uint8))


if __name__ == "__main__":
    main()
