from types import SimpleNamespace

import numpy as np
import pytest
from hosts.samples import DIM, ROWS
from numpy.testing import assert_array_equal

import sid_index
from sid_index.hosts.contents import Blueprint, Contents
from sid_index.hosts.reading import read_host, write_host
from sid_index.search.vectors import Vectors


def read_list(rows, metric, vectors):
    blueprint = Blueprint("list", "faiss", DIM, "l2", "a list")
    labels = np.arange(len(rows))
    return Contents(Vectors.copy_of(np.array(rows)), "l2", labels, None, None, blueprint)


class Plugin:
    @sid_index.hookimpl
    def sid_index_hosts(self):
        adapter = SimpleNamespace(
            recognises=lambda source: isinstance(source, list),
            read=read_list,
            write=lambda contents: list(contents.vectors.data),
        )
        return {"list": adapter}


def test_a_plugin_adds_a_host_and_is_named_once_it_is_missing():
    sid_index.register(plugin := Plugin())
    try:
        contents = read_host(list(ROWS))
        assert_array_equal(write_host(contents), ROWS)
    finally:
        sid_index.unregister(plugin)
    with pytest.raises(ValueError, match="No installed plugin provides 'list'"):
        write_host(contents)
