"""Writing: locks, staging, publishing, the model folder, and Parquet and Zarr parts."""
