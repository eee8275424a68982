from streamclf.summaries.moments import *  # noqa: F403
