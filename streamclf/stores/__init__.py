"""Locations on disks and object stores, and the faults of each kind of store."""
