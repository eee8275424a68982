"""Opened data: the scan, labels and weights, the survey, and the passes of a fit."""
