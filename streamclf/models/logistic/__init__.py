"""Logistic regression, as a problem for the solver in `iterative`."""
