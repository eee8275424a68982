from streamclf.features.steps.levels import *  # noqa: F403
