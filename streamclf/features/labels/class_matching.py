from streamclf.features.labels.classes import *  # noqa: F403
