"""The scikit-learn faces of the jobs."""
