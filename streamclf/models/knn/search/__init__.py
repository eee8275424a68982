"""Nearest-neighbour search in memory: exact, by k-means cells, or by a neighbour graph."""
