"""The language of `--where` and `--label`."""
