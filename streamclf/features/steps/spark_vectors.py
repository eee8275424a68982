from streamclf.features.steps.numbers import *  # noqa: F403
