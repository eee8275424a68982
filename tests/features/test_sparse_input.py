import copy

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from streamclf import (
    BoostingClassifier,
    DataError,
    LDAClassifier,
    LeastSquaresClassifier,
    LimitError,
    LogisticClassifier,
    NaiveBayesClassifier,
    load,
    read,
)
from streamclf.sources.contract import Request
from streamclf.sources.memory import MemoryCatalog, to_table
from streamclf.sources.sparse import as_vectors
from tests.tables import write

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
random = np.random.default_rng(0)
X = sp.random(300, 40, 0.15, "csr", rng=random)
Y = (X[:, :6].sum(axis=1).A1 + random.normal(0, 0.3, 300) > 0.4) * 1
W = random.uniform(0.5, 2, 300)


def test_it_is_scaled_and_not_centred_and_the_fit_is_scikit_learn_s(tmp_path):
    x = sp.hstack([X, np.full((300, 1), 0.1), sp.csr_matrix((300, 1))], "coo")
    LogisticClassifier(l2=0.01).fit(x, Y, W).save(tmp_path / "m")
    ours = load(tmp_path / "m")
    scaled = StandardScaler(with_mean=False).fit(x, sample_weight=W).transform(x)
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
