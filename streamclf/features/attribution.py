from streamclf.features.encoder import *  # noqa: F403
