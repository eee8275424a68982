"""A fitted classifier: φ, predictor, rule and provenance; scoring with it; its stored formats."""
