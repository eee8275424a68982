"""Gradient-boosted trees, which LightGBM grows on all the rows or on a sample a stage."""
