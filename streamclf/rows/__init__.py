"""Opened data: the scan, with each row's label and weight."""
