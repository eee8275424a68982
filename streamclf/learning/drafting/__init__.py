"""Deciding, before the survey, which columns become features and how."""
