from streamclf.features.steps.hashing import *  # noqa: F403
