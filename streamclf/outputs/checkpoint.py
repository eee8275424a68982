from streamclf.outputs.scratch import CHECKPOINT_NAME  # noqa: F401
