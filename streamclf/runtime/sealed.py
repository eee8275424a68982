from streamclf.runtime.tasks import Sealed  # noqa: F401
