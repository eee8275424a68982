"""Fit, predict, evaluate and the rest: the only place where the stages meet."""
