"""Run by a test, once for each instruction set: python search_with_every_code.py IN OUT."""

import sys

import numpy as np

from sid_index.search.code_design import Shape, measure_spectrum
from sid_index.search.codes import Coder
from sid_index.search.effort import Effort
from sid_index.search.entries import Entries, entry_tree
from sid_index.search.graph import Graph
from sid_index.search.scan import Scanner
from sid_index.search.vectors import Vectors
from sid_index.search.walk import Walk

given, rng = np.load(sys.argv[1]), np.random.default_rng(0)
vectors, nodes = Vectors.copy_of(given["rows"]), np.arange(len(given["rows"]))
found = {"scan": Scanner(vectors).search(given["queries"], 10)[0]}
for bits, width in ((2, 64), (2, 128), (4, 64), (4, 192), (7, 128)):
    coder = Coder.fit(measure_spectrum(vectors, nodes, rng), Shape(bits, width), rng)
    codes = coder.encode(vectors)
    entries = Entries.of(entry_tree(vectors, nodes, rng), codes)
    graph = Graph(vectors, coder, codes, given["links"], entries)
    # Without a rerank margin, the estimates alone choose the rows.
    found[f"{bits} {width}"] = Walk(graph, 10, Effort.fixed(1.3)).run(given["queries"]).rows
np.savez(sys.argv[2], **found)
