"""k nearest neighbours, over partitions that are indexed and searched one at a time."""
