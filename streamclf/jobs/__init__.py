"""A folder or a file for each command: the only place where all the stages meet."""
