"""Summaries of rows. Each has a `merge` that combines two, and never changes its inputs."""
