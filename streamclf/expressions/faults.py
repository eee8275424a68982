from streamclf.expressions.expression import *  # noqa: F403
