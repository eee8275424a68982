from streamclf.summaries.quantiles import *  # noqa: F403
