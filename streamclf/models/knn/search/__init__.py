"""Finding the nearest of some points that are in memory: exactly, by cells or by a graph."""
