"""The blend of a logistic model and boosted trees."""
