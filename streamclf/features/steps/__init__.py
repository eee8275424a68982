"""The steps of φ. Each learns something from the rows, and then turns columns into features."""
