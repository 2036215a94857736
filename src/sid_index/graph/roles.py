"""A row's role in a graph that changes, as bits. New links go to nodes only."""

import numpy as np
from numpy.typing import NDArray

Roles = NDArray[np.uint8]

NODE = 0
WAYPOINT = 1  # removed, but walks still pass through it
LEAVING = 2  # links to it are replaced by the present sweep
UNLINKED = 4  # a copy of a node, a loose row or a free slot
HAS_HEIR = 8  # a copy has taken its place, and is its first link
