"""The classes of a label, and ψ, which gives each class a vector."""
