from streamclf.models.tree.bins import BINS as BINS
