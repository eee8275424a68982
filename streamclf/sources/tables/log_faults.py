from streamclf.sources.tables.snapshot import is_passing  # noqa: F401
