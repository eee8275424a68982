"""From a scan to a fitted classifier. `learn.py` is the entry point."""
