from streamclf.sources.memory import as_vectors  # noqa: F401
