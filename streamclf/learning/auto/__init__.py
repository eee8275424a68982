"""`--model auto`: uses a sample to choose how each column is read, and which model to fit."""
