"""Dask: map, tree merge, memory budget and progress. The only code that schedules."""
