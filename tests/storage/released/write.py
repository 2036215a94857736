"""Wrote the files beside it, with the release of format version 1 (commit 1789995) installed.

They stand for users' files, so they are never written again.
"""

import lzma
import pickle
from pathlib import Path
from unittest import mock

import faiss
import numpy as np

import sid_index

FOLDER = Path(__file__).parent / "version-1"
FITTED, ADDED, DIM = 260, 5, 8
IDS = 1000 + 3 * np.arange(FITTED + ADDED)
HOSTS = {
    "hnsw": ("IDMap2,HNSW4,Flat", "l2"),
    "hnsw-ip": ("IDMap2,HNSW4,Flat", "ip"),
    "ivf": ("IVF4,Flat", "l2"),
    "pq": ("IVF4,PQ4x6np", "l2"),
    "fast-scan": ("IVF4,PQ8x4fs", "l2"),
    "binary": ("BHNSW4", "l2"),
}


def store(name, content):
    (FOLDER / f"{name}.xz").write_bytes(lzma.compress(content))


def write(name, index):
    index.save(draft := FOLDER / "draft")
    store(f"{name}.sid", draft.read_bytes())
    draft.unlink()
    store(f"{name}.pickle", pickle.dumps(index))


def decoded_by_faiss(host):
    rows = np.empty((len(IDS), DIM), np.float32)
    if hasattr(host, "fine_quantizer"):
        host.fine_quantizer = host.pq  # FAISS leaves it unset in an index that it has read
    for cell in range(host.nlist):
        for at in range(host.invlists.list_size(cell)):
            row = rows[np.searchsorted(IDS, host.invlists.get_single_id(cell, at))]
            host.reconstruct_from_offset(cell, at, faiss.swig_ptr(row))
    return rows


def main():
    FOLDER.mkdir()
    rows = np.random.default_rng(0).integers(0, 256, (len(IDS), DIM)).astype(np.uint8)
    rows[9] = rows[3]
    held = {"rows": rows, "ids": IDS}
    for name, (factory, metric) in HOSTS.items():
        given = rows if name == "binary" else rows.astype(np.float32)
        index = sid_index.build(
            given[:FITTED], factory, metric=metric, ids=IDS[:FITTED], keep_originals=False
        )
        index.add_with_ids(given[FITTED:], IDS[FITTED:])
        if name in ("pq", "fast-scan"):
            held[name] = decoded_by_faiss(index.to_host())
        index.remove_ids(IDS[[20, 21]])
        write(name, index)

    index = sid_index.build(rows, "hnswlib", metric="cosine", ids=IDS)
    for label in IDS[[20, 21]].tolist():
        index.mark_deleted(label)
    write("hnswlib", index)

    # The first part lies in a plane, so it is stored in fewer dimensions.
    flat = rows.astype(np.float32)
    flat[:130, 2:] = -500
    held["partitioned"] = flat
    parts = sid_index.partitioned(flat, np.arange(len(IDS)) >= 130, index="HNSW4,Flat", ids=IDS)
    store("partitioned.pickle", pickle.dumps(parts))
    np.savez_compressed(FOLDER / "contents.npz", **held)


if __name__ == "__main__":
    with mock.patch("sid_index.index.fitting.wants_graph", return_value=True):  # though small
        main()
