"""Reading: files, data in memory and Dask collections, as a catalog cut into shards."""
