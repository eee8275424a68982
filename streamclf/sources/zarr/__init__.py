"""Reading Zarr groups."""
