"""From scores to classes."""
