"""Regularised least squares, solved exactly from one pass of moments, or if wide by passes."""
