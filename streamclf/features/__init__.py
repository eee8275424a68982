"""The maps φ, from columns to vectors, and ψ, from classes to vectors."""
