"""The training rows as stored partitions: building, loading and editing them."""
