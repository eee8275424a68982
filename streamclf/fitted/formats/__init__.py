"""How a model is stored: a file for each version of the format."""
