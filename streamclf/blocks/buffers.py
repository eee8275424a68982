from streamclf.blocks.strips import *  # noqa: F403
