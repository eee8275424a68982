"""`update`: taking in the rows that a model has not seen."""
