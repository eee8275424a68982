"""`predict`: a model's answers for each row, written to files."""
