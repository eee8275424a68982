"""`--model auto`: choosing the use of each column, and a model, on a bounded sample."""
