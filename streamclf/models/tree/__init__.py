"""The classification tree, grown from mergeable histograms."""
