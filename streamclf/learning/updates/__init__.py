"""Learning that starts from a fitted model: `update` and `update --sync`."""
