"""The programs that are timed. Each imports only what it uses, since imports count."""
