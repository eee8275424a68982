from streamclf.sources.contract import Deferred  # noqa: F401
