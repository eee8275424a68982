"""Predictors, and how each is solved from its training rows."""
