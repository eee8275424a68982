from streamclf.summaries.unweighted import *  # noqa: F403
