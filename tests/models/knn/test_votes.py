import numpy as np
import pytest

from streamclf.models.knn import votes


@pytest.mark.parametrize("vote", ["uniform", "distance"])
@pytest.mark.parametrize("kappa", [[1, 1, 1, 1], [0, 2, 0.5, 1]])
def test_the_winner_at_every_k_is_the_one_that_a_model_with_that_k_predicts(vote, kappa):
    rng, kappa = np.random.default_rng(0), np.array(kappa, float)
    classes, distances = rng.integers(0, 4, (300, 12)), np.sort(rng.integers(0, 9, (300, 12))) / 3
    weights = rng.integers(1, 3, (300, 12)).astype(float)
    elected = votes.winners(classes, votes.ballots(distances, weights, vote), kappa)
    for k in range(1, 13):
        ballots = votes.ballots(distances[:, :k], weights[:, :k], vote)
        shares = votes.shares(classes[:, :k], ballots, kappa)
        np.testing.assert_array_equal(elected[:, k - 1], shares.argmax(axis=1))


def test_neighbours_at_distance_zero_take_the_whole_vote():
    ballots = votes.ballots(np.array([[0.0, 0.0, 1e-300]]), np.array([[1.0, 3.0, 9.0]]), "distance")
    assert votes.shares(np.array([[0, 1, 2]]), ballots, np.ones(3)).tolist() == [[0.25, 0.75, 0]]


def test_neighbours_that_all_have_class_weight_zero_still_give_shares():
    shares = votes.shares(np.array([[0, 0]]), np.ones((1, 2)), np.array([0.0, 1.0]))
    assert shares.tolist() == [[1, 0]]
