"""Reading Parquet files and Zarr groups. `storage.inputs` is the way in."""
