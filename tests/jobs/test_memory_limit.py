"""What keeps a job within its limit. The peaks themselves are measured by `benchmarks.memory`."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from streamclf import (
    KNNClassifier,
    LDAClassifier,
    LeastSquaresClassifier,
    LimitError,
    NaiveBayesClassifier,
    NetworkClassifier,
    load,
)
from streamclf.features.options import ColumnOptions
from streamclf.features.steps.levels import Categorical
from streamclf.features.steps.recount import recount
from streamclf.fitted.storing import load_model
from streamclf.learning import passes
from streamclf.sources.parquet.rows import ParquetRowReader

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
TIGHT = {"memory_limit": "280MB", "workers": 1}
RANDOM = np.random.default_rng(0)


def many_classes(count, each=2):
    y = np.arange(count * each) % count
    return np.random.default_rng(0).standard_normal((len(y), 3)) + y[:, None], y


@pytest.mark.parametrize("extra", [[], [None] * 9, ["word"], ["word", *[None] * 9]])
@pytest.mark.parametrize("most", [1, 7, 40, 500])
def test_a_recount_gives_the_levels_of_a_whole_tally(extra, most):
    """Many values tie, and one rare word changes the order in which ties are broken."""
    random = np.random.default_rng(most)
    texts = [*map(str, random.integers(150, size=400)), *extra]
    table, weights = pa.record_batch({"c": texts}), random.integers(1, 3, len(texts)) / 10
    step, options = Categorical("c", "c"), ColumnOptions(max_levels=most)

    def one_pass(make):
        first, second = make(), make()
        for start in range(0, len(texts), 50):
            half = first if start < 200 else second
            half.add(table.slice(start, 50), weights[start : start + 50], str)
        return first.finish().merge(second.finish())

    whole, again = one_pass(lambda: step.surveyor(1 << 20)), recount(step, most, 1 << 20, one_pass)
    assert one_pass(lambda: step.surveyor(1000)).crowded
    assert again.distinct == len(set(texts))
    assert step.learned(again, options) == step.learned(whole, options)
    assert step.widened(again, most) == step.widened(whole, most)


def test_long_text_gives_the_same_model_under_any_limit():
    rows = np.arange(3000)
    table = pa.table(
        {
            "body": [f"{row:0900}" for row in rows],
            "notice": [f"{code:0900}x" for code in RANDOM.integers(1500, size=3000)],
            "y": rows % 2,
        }
    )
    tight = NaiveBayesClassifier(max_levels=20, **TIGHT).fit(table, "y")
    roomy = NaiveBayesClassifier(max_levels=20).fit(table, "y")
    assert tight._model.result["passes"] == roomy._model.result["passes"] + 3
    assert "3,000 distinct values" in tight._model.result["left_out"]["body"]
    assert tight._model.encoder.layout == roomy._model.encoder.layout


def test_levels_or_classes_too_long_to_hold_are_refused():
    table = pa.table({"doc": [f"{row % 500:010000}" for row in range(1000)], "y": [0, 1] * 500})
    with pytest.raises(LimitError, match="commonest values of column 'doc'"):
        NaiveBayesClassifier(**TIGHT).fit(table, "y")
    with pytest.raises(LimitError, match="label's distinct values"):
        NaiveBayesClassifier(**TIGHT).fit(table, "doc")


def test_a_refusal_names_its_cause_and_the_models_that_fit():
    x, y = many_classes(1800)
    with pytest.raises(
        LimitError, match=r"1,800 classes.*fewer classes.*`NaiveBayesClassifier` would fit"
    ):
        LeastSquaresClassifier(**TIGHT).fit(x, y)
    NaiveBayesClassifier(**TIGHT).fit(x, y)
    table = pa.table({"shop": (np.arange(3600) % 950).astype(str), "y": y % 2})
    with pytest.raises(
        LimitError, match=r"950 of them of 'shop'.*`LeastSquaresClassifier` or `Logis"
    ):
        LDAClassifier(**TIGHT).fit(table, "y")


def test_many_classes_need_no_square_matrix_to_predict(tmp_path):
    x, y = many_classes(300)
    fitted = LeastSquaresClassifier(l2=0.0).fit(x, y)
    fitted.save(tmp_path / "m")
    assert (
        sum(p.nbytes for p in load_model(str(tmp_path / "m")).predictor.state()[1].values()) < 2e4
    )
    design = np.column_stack([x, np.ones(len(x))])
    expected = design @ np.linalg.lstsq(design, np.eye(300)[y])[0]
    np.testing.assert_allclose(load(tmp_path / "m").decision_function(x), expected, atol=1e-9)
    np.testing.assert_array_equal(fitted._model.predictor.constellation, np.eye(300))


def test_a_model_that_is_too_large_is_refused_before_it_is_loaded(tmp_path):
    x = RANDOM.standard_normal((800, 500))
    NaiveBayesClassifier().fit(x, np.arange(800) % 400).save(tmp_path / "m")
    with pytest.raises(LimitError, match="Opening this model needs about"):
        load_model(str(tmp_path / "m"), "275MB")
    with pytest.raises(LimitError, match="naive-bayes model of 500 features and 400 classes"):
        load(tmp_path / "m").set_params(**TIGHT).predict(x)


def test_zarr_chunks_are_sized_by_the_longest_stretch_of_rows(tmp_path):
    docs = [""] * 4000 + [f"{row:020000}" for row in range(400)]
    table = pa.table({"doc": docs, "x": np.arange(4400.0), "y": [0, 1] * 2200})
    pq.write_table(table, tmp_path / "d.parquet", row_group_size=400, write_batch_size=16)
    fitted = LeastSquaresClassifier(features=["x"], **TIGHT).fit(table, "y")
    fitted.predict_to(tmp_path / "d.parquet", tmp_path / "p.zarr", keep=["doc"])
    written = zarr.open_group(tmp_path / "p.zarr")["doc"]
    assert written[:].tolist() == docs
    assert written.chunks[0] * 20_000 < 6e6


@pytest.mark.parametrize(
    "model", [NetworkClassifier(hidden=4, epochs=2, **TIGHT), KNNClassifier(partition_rows=2000)]
)
def test_one_large_row_group_is_decoded_a_fixed_number_of_times(tmp_path, monkeypatch, model):
    x = RANDOM.standard_normal((150, 24_000), np.float32)
    table = pa.table({f"x{n}": c for n, c in enumerate(x)} | {"y": np.sort(x[0] > 0)})
    pq.write_table(table, path := tmp_path / "d.parquet", use_dictionary=False)
    decoded, decode = [], ParquetRowReader._decode

    def counting(*arguments):
        for piece in decode(*arguments):
            decoded.append(len(piece) * (piece.num_columns > 1))
            yield piece

    def fit(least_skipped):
        decoded.clear()
        monkeypatch.setattr(passes, "_LEAST_SKIPPED_BYTES", least_skipped)
        return model.fit(path, "y").predict_proba(table[:50]), sum(decoded) / len(table)

    monkeypatch.setattr(ParquetRowReader, "_decode", counting)
    (spilled, few), (in_place, many) = fit(0), fit(1e18)
    assert few < 4 < 6 < many
    np.testing.assert_array_equal(spilled, in_place)
