"""`decide`: the same predictor under another decision rule."""
