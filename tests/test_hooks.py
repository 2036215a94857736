import os
import subprocess
import sys
from types import SimpleNamespace

import faiss
import numpy as np
import pytest
from dimension.shapes import gaussian
from scipy import sparse

import sid_index

POINTS = gaussian(100, 4)


@pytest.fixture
def offer():
    plugin = SimpleNamespace()

    def register(kind, **functions):
        setattr(plugin, f"sid_index_{kind}", sid_index.hookimpl(lambda: functions))
        sid_index.register(plugin, "mine")

    yield register
    sid_index.unregister(plugin)


def test_a_registered_estimator_works_everywhere(offer):
    offer("estimators", reach=lambda near, rank=-1: near.radii[:, rank])
    radii = sid_index.neighbourhood(POINTS).radii
    assert (sid_index.estimate(POINTS, "reach", rank=2) == radii[:, 2]).all()
    assert sid_index.estimate(POINTS, first="reach", strength=0) == pytest.approx(radii[:, -1])
    host = faiss.IndexFlatL2(4)
    host.add(POINTS)
    index = sid_index.augment(host, estimator="reach")
    assert index.structural_id == pytest.approx(radii[:, 23])  # an index keeps 24 neighbours
    info = sid_index.estimators()["reach"]
    assert (info.kind, info.plugin) == ("indicator", "mine")


def test_a_plugin_cannot_replace_a_built_in(offer):
    before = sid_index.estimate(POINTS, "mle")
    offer("estimators", mle=lambda near: np.ones(len(near)))
    assert (sid_index.estimate(POINTS, "mle") == before).all()


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (lambda near: near.radii, r"shape \(100, 30\)"),
        (lambda near: np.full(len(near), np.nan), "nan for row 0"),
        (lambda near: None, "NoneType"),
        (lambda near: 1 / 0, "ZeroDivisionError"),
        (lambda near: near.radii.fill(0), "read-only"),
    ],
)
def test_a_broken_estimator_is_named(offer, broken, message):
    offer("estimators", broken=broken)
    with pytest.raises(sid_index.PluginError, match=f"'broken', from the plugin 'mine'.*{message}"):
        sid_index.estimate(POINTS, "broken")
    assert np.median(sid_index.estimate(POINTS)) == pytest.approx(4, abs=1)


def test_a_broken_estimator_is_named_by_augment_and_cannot_alter_the_index(offer):
    offer("estimators", broken=lambda near: near.radii.fill(0))
    with pytest.raises(sid_index.PluginError, match=r"'mine'.*read-only"):
        sid_index.build(POINTS, "Flat", estimator="broken")


class Level:
    def __init__(self, name, value):
        self.offered = {name: lambda near: np.full(len(near), value)}

    @sid_index.hookimpl
    def sid_index_estimators(self):
        return self.offered


def test_the_latest_plugin_wins_a_name_and_spares_others_of_its_class():
    plugins = [Level("other", 0), Level("level", 1), Level("level", 2)]
    for plugin in [*plugins, plugins[-1]]:
        sid_index.register(plugin)
    found = sid_index.estimate(POINTS, ["other", "level"])
    names = [sid_index.estimators()[name].plugin for name in found]
    for plugin in plugins:
        sid_index.unregister(plugin)
    assert [values[0] for values in found.values()] == [0, 2]
    assert names == ["Level", "Level 3"]
    assert "level" not in sid_index.estimators()


def test_a_plugin_replaces_the_one_whose_name_it_is_given():
    sid_index.register(Level("old", 1), "mine")
    sid_index.register(plugin := Level("new", 2), "mine")
    found = set(sid_index.estimators())
    sid_index.unregister(plugin)
    assert found & {"old", "new"} == {"new"}


@pytest.mark.parametrize(
    "plugin", [len, SimpleNamespace(sid_index_estimator=sid_index.hookimpl(lambda: {}))]
)
def test_a_plugin_with_no_hook_or_a_misspelt_one_is_refused(plugin):
    with pytest.raises(sid_index.PluginError, match=r"'odd'.*sid_index_estimators"):
        sid_index.register(plugin, "odd")


def test_a_registered_spanner_is_used_and_checked(offer):
    def mutual(near):
        return near.spanner("knn").minimum(near.spanner("rknn"))

    offer("spanners", mutual=mutual, small=lambda near: sparse.eye(3))
    graph = sid_index.spanner(POINTS, "mutual")
    assert graph.nnz and not (graph != graph.T).nnz
    expected = sid_index.smooth(sid_index.estimate(POINTS, "mle"), graph)
    assert sid_index.estimate(POINTS, spanner="mutual") == pytest.approx(expected, rel=1e-4)
    with pytest.raises(sid_index.PluginError, match=r"'mine'.*\(3, 3\)"):
        sid_index.spanner(POINTS, "small")


def test_a_plugin_that_fails_to_import_is_named_and_spares_the_others(tmp_path):
    (tmp_path / "both-1.dist-info").mkdir()
    files = {
        "both-1.dist-info/METADATA": "Name: both\nVersion: 1\n",
        "both-1.dist-info/entry_points.txt": "[sid_index]\nbad = bad\ngood = good\n",
        "bad.py": "import a_missing_module",
        "good.py": "import sid_index\n"
        "sid_index_estimators = sid_index.hookimpl(lambda: {'fine': len})",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    script = "import sid_index; print(*sid_index.estimators()); sid_index.estimate([[1]], 'lost')"
    paths = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    run = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | paths, capture_output=True, text=True
    )
    assert {"mle", "fine"} <= set(run.stdout.split())
    assert "'bad' failed to load (ModuleNotFoundError" in run.stderr.splitlines()[-1]
