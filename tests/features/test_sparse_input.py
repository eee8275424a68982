import copy

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from streamclf import (
    BoostingClassifier,
    DataError,
    KNNClassifier,
    LDAClassifier,
    LeastSquaresClassifier,
    LimitError,
    LogisticClassifier,
    NaiveBayesClassifier,
    load,
    read,
)
from streamclf.sources.contract import Request
from streamclf.sources.memory import MemoryCatalog, as_vectors, to_table
from tests.tables import write

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
random = np.random.default_rng(0)
X = sp.random(300, 40, 0.15, "csr", rng=random)
Y = (X[:, :6].sum(axis=1).A1 + random.normal(0, 0.3, 300) > 0.4) * 1
W = random.uniform(0.5, 2, 300)


def words(rows, width, seed=0):
    """Counts of 20 words a row, from a long tail. Only the 30 commonest tell of the label."""
    random, share = np.random.default_rng(seed), 1 / np.arange(1, width + 1)
    counts = random.multinomial(20, share / share.sum(), rows)
    odds = counts[:, :30] @ np.resize([0.6, -0.6, -0.6, 0.6], 30)
    return sp.csr_matrix(counts), (random.logistic(size=rows) < odds - np.median(odds)) * 1


@pytest.mark.parametrize("as_spark", [False, True])
@pytest.mark.parametrize(
    ("ours", "peer"),
    [
        (LogisticClassifier(), LogisticRegression()),
        (LeastSquaresClassifier(), RidgeClassifier()),
        (NaiveBayesClassifier(), MultinomialNB()),
        (KNNClassifier(), KNeighborsClassifier()),
    ],
    ids=["logistic", "least-squares", "naive-bayes", "knn"],
)
def test_rare_columns_do_not_drown_the_others(ours, peer, as_spark):
    counts, y = words(2000, 600)
    x = TfidfTransformer().fit_transform(counts)
    given = pa.table({"v": as_vectors(x)}) if as_spark else x
    expected = peer.fit(x[:800], y[:800]).score(x[800:], y[800:])
    assert ours.fit(given[:800], y[:800]).score(given[800:], y[800:]) > expected - 0.02


def test_only_large_or_filled_columns_are_scaled_and_the_fit_is_scikit_learn_s(tmp_path):
    numbers = sp.hstack([1e6 * X[:, :1], 1e-6 * W[:, None]])
    others = sp.hstack([X[:, 2:], np.full((300, 1), 0.1), sp.csr_matrix((300, 1))])
    x = sp.hstack([numbers, others], "coo")
    LogisticClassifier(l2=0.01).fit(x, Y, W).save(tmp_path / "m")
    ours = load(tmp_path / "m")
    scaler = StandardScaler(with_mean=False).fit(numbers, sample_weight=W)
    scaled = sp.hstack([scaler.transform(numbers), others])
    assert_allclose(ours.transform(x).toarray(), scaled.toarray(), rtol=1e-10)
    peer = LogisticRegression(C=1 / (0.02 * W.sum()), tol=1e-10, max_iter=999).fit(scaled, Y, W)
    assert_allclose(ours.coef_, peer.coef_, atol=1e-4)
    assert_allclose(ours.decision_function(x.toarray()), peer.decision_function(scaled), atol=1e-3)
    assert (ours.n_features_in_, ours.get_feature_names_out()[-1]) == (42, "x[41]")


def test_a_dask_array_of_sparse_blocks_gives_the_same_fit():
    lazy = da.from_array(X.toarray(), (70, 25)).map_blocks(sp.csr_matrix)
    ours = LeastSquaresClassifier(standardize=False).fit(lazy, Y)
    assert_allclose(ours.coef_[1], Ridge(alpha=1).fit(X.toarray(), Y).coef_, atol=1e-5)
    assert_array_equal(ours.predict(lazy).compute(), ours.predict(X))
    assert (ours.transform(lazy).compute() != X).nnz == 0


def test_naive_bayes_takes_counts_and_updates_exactly():
    ours = NaiveBayesClassifier().partial_fit(X[:100], Y[:100]).partial_fit(X[100:], Y[100:])
    assert_allclose(ours.predict_proba(X), MultinomialNB().fit(X, Y).predict_proba(X))
    with pytest.raises(DataError, match="not negative"):
        NaiveBayesClassifier().fit(-X, Y)


@pytest.mark.parametrize("option", ["text", "hash"])
def test_naive_bayes_on_hashed_words_is_scikit_learn_s_on_their_vocabulary(option):
    random = np.random.default_rng(1)
    y = random.random(400) < 0.15
    tokens = [[f"w{n}" for n in random.integers(0, 12, 1) + 6 * rare] for rare in y]
    tokens += [["w7", "unseen"]] if option == "hash" else [["unseen"]]
    texts = [" ".join(row) for row in tokens]
    table = pa.table({"c": texts if option == "text" else tokens})
    ours = NaiveBayesClassifier(**{option: "c"}).fit(table[:400], y)
    peer = make_pipeline(CountVectorizer(), MultinomialNB()).fit(texts[:400], y)
    assert_allclose(ours.predict_proba(table), peer.predict_proba(texts))


def test_other_models_take_it_as_dense_or_refuse_its_width():
    dense = LDAClassifier().fit(X.toarray(), Y)
    assert_allclose(LDAClassifier().fit(X, Y).predict_proba(X), dense.predict_proba(X))
    boosted = BoostingClassifier(trees=3, workers=1)
    assert_array_equal(*(boosted.fit(x, Y).predict_proba(x) for x in (X, X.toarray())))
    with pytest.raises(LimitError, match=r"sparse column 'x'.*`LogisticClassifier`"):
        LDAClassifier(memory_limit="2GB").fit(sp.eye(300, 10**6, format="csr"), Y)


def test_pandas_sparse_columns_are_as_dense_ones():
    dense = pd.get_dummies(pd.DataFrame({"n": W, "k": np.arange(300) % 3}), columns=["k"])
    dense["gappy"] = np.where(Y, W, np.nan)
    frame = dense.astype({name: pd.SparseDtype(dense[name].dtype) for name in dense.columns[1:]})
    expected = LeastSquaresClassifier().fit(dense, Y).coef_
    assert_allclose(LeastSquaresClassifier().fit(frame, Y).coef_, expected, atol=1e-12)
    shard = MemoryCatalog.of(to_table(frame)).shards(Request(("k_1",), shard_rows=100))[1]
    (batch,) = copy.deepcopy(shard).batches()  # as it is sent to a worker
    assert batch.table.column(0).to_pylist() == list(dense.k_1[100:200])


def test_a_wide_spark_vector_stays_sparse_beside_hashed_columns(tmp_path):
    wide = sp.hstack([X, sp.csr_matrix((300, 5000))], "csr")
    write(pa.table({"v": as_vectors(wide), "id": Y, "y": Y}), tmp_path / "d.parquet")
    data = read(tmp_path / "d.parquet")
    ours = NaiveBayesClassifier(hash="id", hash_bits=4).fit(data, "y")
    assert (ours.transform(data).compute()[:, 16:] != wide).nnz == 0


def test_text_pipelines_and_feature_selection():
    texts = [f"{'good' if y else 'bad'} film {n % 7} w{n % 11}" for n, y in enumerate(Y)]
    assert make_pipeline(TfidfVectorizer(), LogisticClassifier()).fit(texts, Y).score(texts, Y) == 1
    for x in (X, X.toarray()):
        chooser = SelectFromModel(LogisticClassifier(), threshold=-np.inf, max_features=6).fit(x, Y)
        assert chooser.get_support(indices=True).tolist() == list(range(6))


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "holds nan at row 7"), (1e200, "too large")]
)
def test_bad_entries(value, message):
    x = X.copy()
    x.data[x.indptr[7]] = value
    with pytest.raises(DataError, match=message):
        LogisticClassifier().fit(x, Y)
