"""Small values with a `merge` that never changes its inputs."""
