from streamclf.sources.tables.iceberg_metadata import StoreIO  # noqa: F401
