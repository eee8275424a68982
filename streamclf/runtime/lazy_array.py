from streamclf.runtime.graph import lazy_array  # noqa: F401
