from streamclf.summaries.columns import *  # noqa: F403
