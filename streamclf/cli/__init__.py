"""The command line, which parses flags, calls a job and prints its result."""
