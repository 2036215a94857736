"""The columns of what is noted about each query's search."""

from sid_index.search.vectors import Floats, Rows

WORK = 0  # the lists that were scanned, or the host's effort
RERANKED = 1  # exact distances
RADIUS_RATIO = 2  # the log of the k-th squared radius, over the spread of the rows around the query
NEARNESS = 3  # the same for the nearest row
CONTRAST = 4  # the log of how far the coarse costs differ, over the least; 0 without lists
NOTES = 5

SIGNALS = slice(NEARNESS, NOTES)  # which tell kinds of traffic apart, whatever its k


def add_notes(notes: Floats, queries: Rows, more: Floats) -> None:
    """After another search for some queries. Work adds up, and the rest is replaced."""
    more[:, :RADIUS_RATIO] += notes[queries, :RADIUS_RATIO]
    notes[queries] = more
