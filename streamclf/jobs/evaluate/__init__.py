"""`evaluate`: a model's error rates on labelled rows."""
