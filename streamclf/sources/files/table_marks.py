from streamclf.sources.files.formats import CATALOG_SCHEME  # noqa: F401
