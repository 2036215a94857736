"""Wrote the sharded folders in version-1/, as write.py wrote the other files there."""

import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import sid_index
from sid_index.sharding import cluster


def main():
    rows = np.random.default_rng(0).integers(0, 256, (640, 8)).astype(np.uint8)
    rows[590:600] = rows[:10]
    ids, archive = 3 * np.arange(len(rows)), Path(__file__).parent / "version-1/sharded.tar.xz"
    with TemporaryDirectory() as scratch, cluster.connected():
        for name, metric in (("as-built", "ip"), ("changed", "l2")):
            with sid_index.shard(rows[:600], 2, metric=metric, ids=ids[:600], recall=0.9) as index:
                if name == "changed":
                    index.add_with_ids(rows[600:630], ids[600:630])
                    index.remove_ids(ids[[0, 1, 300, 595, 605]])
                held, values = index.ids, index.structural_id
                if name == "changed":  # these are saved before their structural ID is measured
                    index.add_with_ids(rows[630:], ids[630:])
                index.save(Path(scratch, name))
                contents = {"ids": index.ids, "rows": rows[index.ids // 3], "measured": held}
                np.savez(Path(scratch, f"{name}.npz"), structural_id=values, **contents)
        with tarfile.open(archive, "w:xz") as tar:
            for path in sorted(Path(scratch).iterdir()):
                tar.add(path, path.name)


if __name__ == "__main__":
    main()
