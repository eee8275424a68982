from streamclf.summaries.ranking import *  # noqa: F403
