from streamclf.blocks.block import *  # noqa: F403
