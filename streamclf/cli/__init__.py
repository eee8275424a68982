"""The command line: one file a command, which parses, calls a job and prints."""
