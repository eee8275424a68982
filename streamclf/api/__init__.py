"""The estimators, `read` and `load`: the jobs as Python objects."""
