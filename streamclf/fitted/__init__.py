"""A fitted classifier (φ, predictor, rule and provenance) and its stored formats."""
