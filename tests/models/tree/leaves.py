from copy import copy
from dataclasses import replace


def leaf_shares(tree, rows):
    """The classes' shares in each row's leaf, which are its probabilities before shrinking."""
    plain, model = copy(tree), tree._model
    plain._model = replace(model, predictor=replace(model.predictor, prior_rows=0))
    return plain.predict_proba(rows)
