"""The language of `--where`, `--label` and `--derive`."""
