"""Random sequences of changes, against a dictionary and brute force."""

import pickle

import faiss
import hnswlib
import numpy as np
import pytest
from index.scenes import DIM, ROWS, found, judged, sheet, unit

import sid_index


class Model:
    """An index, and the vector that each of its live labels must have."""

    def __init__(self, metric, count, seed, folder):
        self.metric, self.folder, self.rng = metric, folder, np.random.default_rng(seed)
        self.held = dict(enumerate(ROWS[:count]))
        self.next_id, self.recalls = count, []
        self.index = sid_index.augment(self.host(ROWS[:count]))

    def some_labels(self, most=None):
        count = min(len(self.held), most or self.rng.choice([1, 1, 5, 60, len(self.held) // 5]))
        return self.rng.choice(list(self.held), count, replace=False).astype(np.int64)

    def new_rows(self, count):
        rows = sheet(count, self.rng.integers(1 << 30))
        if self.held and self.rng.random() < 0.3:  # copies of a stored row
            rows[: count // 8 + 1] = self.held[self.some_labels(1)[0]]
        return rows * np.float32(self.rng.choice([1, 1, 1, 1.5]))

    def add(self):
        rows = self.new_rows(self.rng.choice([1, 1, 7, 70, 600]))
        labels = self.put(rows)
        self.held.update(zip(labels.tolist(), rows, strict=True))
        if self.metric == "l2":
            assert (found(self.index, rows, 1)[1] < 1e-6).mean() >= 0.99

    def fresh_labels(self, count):
        self.next_id += count
        return self.rng.permutation(np.arange(self.next_id - count, self.next_id))

    def judge(self, index, **options):
        queries, k = self.new_rows(30), min(len(self.held), int(self.rng.choice([1, 10, 40])))
        labels, rows = np.array(list(self.held)), np.array(list(self.held.values()))
        return judged(found(index, queries, k, **options), queries, rows, labels, self.metric)

    def search(self):
        if self.held:
            self.recalls.append(self.judge(self.index))
            assert self.judge(self.index, recall=1) == 1

    def inspect(self):
        index = self.index
        assert sorted(index.ids.tolist()) == sorted(self.held)
        assert len(index.structural_id) == len(index.partitions) == len(self.held)

    def reload(self):
        self.index.save(self.folder / "index")
        self.index = sid_index.load(self.folder / "index", mmap=self.rng.random() < 0.5)

    def repickle(self):
        self.index = pickle.loads(pickle.dumps(self.index))

    def export(self):
        host = self.deepened(self.index.to_host())
        if self.held:
            assert self.judge(host) >= 0.8

    def run(self, steps):
        names = ["add"] * 4 + ["remove", "update"] * 2 + ["inspect", "reload", "repickle", "export"]
        for name in self.rng.choice(names, steps):
            getattr(self, name)()
            self.search()
            self.check_vectors(self.some_labels(5))
        assert np.mean(self.recalls) >= 0.94


class FaissModel(Model):
    def __init__(self, factory, *arguments):
        self.factory, self.renumbers = factory, not factory.startswith(("IDMap", "IVF"))
        super().__init__(*arguments)

    def host(self, rows):
        kind = faiss.METRIC_L2 if self.metric == "l2" else faiss.METRIC_INNER_PRODUCT
        host = faiss.index_factory(DIM, self.factory, kind)
        host.train(ROWS)
        host.add(rows) if self.renumbers else host.add_with_ids(rows, np.arange(len(rows)))
        return host

    def put(self, rows):
        if self.renumbers:
            self.index.add(rows)
            return len(self.held) + np.arange(len(rows))
        self.index.add_with_ids(rows, labels := self.fresh_labels(len(rows)))
        return labels

    def remove(self):
        labels = self.some_labels()
        assert self.index.remove_ids(np.append(labels, [-5, 10**9])) == len(labels)
        for label in labels:
            del self.held[label]
        if self.renumbers:
            self.held = dict(enumerate(self.held.values()))
        return labels

    def update(self):
        labels = self.remove()
        if not self.renumbers and len(labels):
            self.index.add_with_ids(rows := self.new_rows(len(labels)), labels)
            self.held.update(zip(labels.tolist(), rows, strict=True))

    def deepened(self, host):
        assert host.ntotal == len(self.held)
        if self.factory.startswith("IVF"):
            host.nprobe = host.nlist
        elif "HNSW" in self.factory:
            faiss.ParameterSpace().set_index_parameter(host, "efSearch", 128)
        return host

    def check_vectors(self, labels):
        assert self.index.ntotal == len(self.held)
        for label, row in zip(labels, self.index.reconstruct_batch(labels), strict=True):
            np.testing.assert_array_equal(row, self.held[label])


class HnswlibModel(Model):
    def host(self, rows):
        self.deleted, host = {}, hnswlib.Index(self.metric, DIM)
        host.init_index(30_000, M=16, ef_construction=60)
        if len(rows):
            host.add_items(rows, num_threads=1)
        return host

    def put(self, rows):
        self.index.add_items(rows, labels := self.fresh_labels(len(rows)))
        return labels

    def remove(self):
        for label in list(self.deleted)[:3]:
            self.index.unmark_deleted(label)
            self.held[label] = self.deleted.pop(label)
        for label in self.some_labels().tolist():
            self.index.mark_deleted(label)
            self.deleted[label] = self.held.pop(label)

    def update(self):
        if labels := self.some_labels().tolist() + list(self.deleted)[:2]:
            self.index.add_items(rows := self.new_rows(len(labels)), labels)
            self.held.update(zip(labels, rows, strict=True))
            self.deleted = {
                label: row for label, row in self.deleted.items() if label not in labels
            }

    def deepened(self, host):
        assert sorted(host.get_ids_list()) == sorted(self.held)
        host.set_ef(128)
        return host

    def check_vectors(self, labels):
        assert sorted(self.index.get_ids_list()) == sorted([*self.held, *self.deleted])
        rows = np.array([self.held[label] for label in labels]).reshape(-1, DIM)
        wanted = unit(rows) if self.metric == "cosine" else rows
        np.testing.assert_allclose(self.index.get_items(labels).reshape(-1, DIM), wanted, atol=1e-6)


@pytest.mark.parametrize(
    ("factory", "metric", "count"),
    [
        ("HNSW16,Flat", "l2", 3000),
        ("IDMap2,HNSW16,Flat", "ip", 2500),
        ("IDMap,HNSW16,Flat", "l2", 0),
        ("IVF8,Flat", "l2", 1900),
        ("Flat", "ip", 0),
    ],
)
def test_faiss_follows_the_model(factory, metric, count, tmp_path):
    FaissModel(factory, metric, count, len(factory), tmp_path).run(40)


@pytest.mark.parametrize(("metric", "count"), [("l2", 3000), ("cosine", 2500), ("ip", 0)])
def test_hnswlib_follows_the_model(metric, count, tmp_path):
    HnswlibModel(metric, count, len(metric), tmp_path).run(40)
