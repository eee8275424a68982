from streamclf.runtime.tasks import run_length  # noqa: F401
