"""A value means the same in whatever type, width or spelling it arrives."""

import unicodedata
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streamclf
from streamclf import DataError, LeastSquaresClassifier, NaiveBayesClassifier, TreeClassifier
from streamclf.expressions.expression import parse_value
from streamclf.features.steps.bins import Binned, choose_edges
from streamclf.features.steps.derived import Derived
from streamclf.features.steps.hashing import Hashed, Text

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
PRICES = np.arange(1, 601) / 100
WIDTHS = {
    "float64": PRICES,
    "float32": PRICES.astype(np.float32),
    "cast": PRICES.astype(np.float32).astype(np.float64),
}


def priced(x):
    return pa.table({"x": x, "shop": ["s"] * len(x), "y": np.arange(len(x)) // 7 % 2})


@pytest.mark.parametrize("fitted_on", WIDTHS)
@pytest.mark.parametrize(
    "model",
    [
        LeastSquaresClassifier(bins=50),
        LeastSquaresClassifier(cross="x:shop"),
        LeastSquaresClassifier(categorical="x"),
        LeastSquaresClassifier(derive=["a = x * 3 >= 2.1", "b = floor(x * 10)", "c = x >= 0.7"]),
        TreeClassifier(),
    ],
)
def test_either_float_width_scores_alike(model, fitted_on):
    model.fit(priced(WIDTHS[fitted_on]), "y")
    score = getattr(model, "decision_function", None) or model.predict_proba
    expected = score(priced(WIDTHS[fitted_on]))
    for x in WIDTHS.values():
        assert_allclose(score(priced(x)), expected, atol=1e-4)
    singly = [model.predict_one({"x": x, "shop": "s"}) for x in PRICES[::10].tolist()]
    assert_array_equal(singly, model.predict(priced(WIDTHS[fitted_on]))[::10])


def test_bins_keep_values_apart_that_float32_would_merge():
    edges, rounds = choose_edges(1.7e9 + np.arange(4), np.ones(4), 8)
    assert (edges, rounds) == ((1.7e9, 1.7e9 + 1, 1.7e9 + 2), False)


@pytest.mark.parametrize("text", ["x == 0.7", "abs(x) == 0.7", "x == wide", "x in [0.7]"])
def test_filters_over_files_of_both_widths(text, tmp_path):
    for name, x in WIDTHS.items():
        table = priced(x).append_column("wide", [[0.7] * len(x)])
        pq.write_table(table, tmp_path / f"{name}.parquet", row_group_size=70)
    model = LeastSquaresClassifier().fit(priced(PRICES), "y")
    assert len(np.asarray(model.predict(streamclf.read(tmp_path).where(text)))) == 3


IDS = {
    "integer": [7, 12, 0],
    "float64": [7.0, 12.0, -0.0],
    "float32": pa.array([7, 12, 0], pa.float32()),
    "decimal": [Decimal("7.00"), Decimal("12.00"), Decimal("0.00")],
    "digits": ["7", "12", "0"],
    "float text": ["7.0", "12.0", "0.0"],
}
FLAGS = {
    "boolean": [True, False],
    "integer": [1, 0],
    "float": [1.0, 0.0],
    "text": ["True", "False"],
}
ACCENTS = {form: [unicodedata.normalize(form, t) for t in ("é", "한")] for form in ("NFC", "NFD")}
USES = {
    "level": {"categorical": "id"},
    "hash": {"hash": "id", "hash_bits": 10},
    "cross": {"categorical": "id", "cross": "id:shop", "exclude": "id"},
}


def with_ids(ids):
    return pa.table({"id": ids, "shop": ["s"] * len(ids), "y": range(len(ids))})


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("forms", [IDS, FLAGS, ACCENTS])
def test_an_id_in_any_type_is_matched(forms, use):
    for fitted_on in forms.values():
        model = NaiveBayesClassifier(**USES[use]).fit(with_ids(fitted_on), "y")
        for later in map(with_ids, forms.values()):
            assert model.predict(later).tolist() == later["y"].to_pylist()
            assert [model.predict_one(row) for row in later.to_pylist()] == later["y"].to_pylist()


def test_items_of_lists_are_matched_after_saving(tmp_path):
    NaiveBayesClassifier(**USES["hash"]).fit(with_ids([[7], [12, 3]]), "y").save(tmp_path)
    assert streamclf.load(tmp_path).predict(with_ids([["7.0"], ["1.2E1"]])).tolist() == [0, 1]


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("fitted_on", "later"),
    [
        ([2**60, 2**60 + 1], [2.0**60]),
        ([2**60, 2**60 + 1], [str(2.0**60)]),
        ([2**24, 2**24 + 1], pa.array([2**24], pa.float32())),
        (["007", "07"], [7]),
    ],
)
def test_an_id_that_cannot_be_matched_is_refused(fitted_on, later, use):
    model = NaiveBayesClassifier(**USES[use]).fit(with_ids(fitted_on), "y")
    assert model.predict(with_ids(fitted_on)).tolist() == [0, 1]
    with pytest.raises(DataError, match="Column 'id' holds"):
        model.predict(with_ids(later))


def test_codes_stay_apart_and_padded_ones_are_found():
    codes = ["250", "250.0", "00501", "A12"]
    model = NaiveBayesClassifier(categorical="id").fit(with_ids(codes), "y")
    assert model.predict(with_ids(codes)).tolist() == [0, 1, 2, 3]
    assert model.predict(with_ids([501])).tolist() == [2]


def slots(step, column):
    return step.entries(pa.record_batch({"c": column}), str).slots.tolist()


@pytest.mark.parametrize(
    "forms",
    [
        ("πως", "ΠΩΣ", "Πωσ"),
        ("strasse", "straße", "STRAẞE"),
        ("izmir", "İzmir", "İZMİR", "i\u0307zmir"),
        ("ISPARTA", "\u0131sparta"),
        ("payment", "pay\u00adment", "\ufeffpay\u2060ment"),
        ("❤", "❤\ufe0f"),
    ],
)
def test_a_word_in_any_case_has_one_slot(forms):
    assert len({tuple(slots(Text("c", 20), [form])) for form in forms}) == 1


def test_words_fold_as_in_python():
    letters = [c for c in map(chr, range(0x2000)) if c.casefold() != c]
    step = Text("c", 20)
    assert slots(step, letters) == slots(step, [c.casefold() for c in letters])


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-01 17:30:00 UTC",
        "2026-03-01 17:30:00.000000 UTC",
        "2026-03-01 17:30:00.000 Z",
        "2026-03-01 09:30:00.000 -0800",
        "2026-03-01 18:30:00+01",
        "2026-03-01 18:30:00 +0100 CET",
        "2026-03-01 18:30:00 UTC+01:00",
        "2026-03-01 12:30:00.000 America/New_York",
        "2026-03-01T18:30+01:00[Europe/Paris]",
        " 2026/03/01 17:30:00 GMT ",
    ],
)
def test_times_as_warehouses_write_them(text):
    times = parse_value("timestamp(t)").evaluate(pa.record_batch({"t": [text, "", None]}))
    assert times.to_pylist() == [datetime(2026, 3, 1, 17, 30, tzinfo=UTC), None, None]
    assert parse_value(f"t == '{text}'").evaluate(pa.record_batch({"t": times}))[0].as_py()


@pytest.mark.parametrize(
    "text", ["01/03/2026", "2026-03-01 05:30:00 PM", "2026-03-01 17:30 CST", "2026-03-01 17:30 A/B"]
)
def test_text_that_is_no_time_is_refused(text):
    table = pa.record_batch({"created": [text]})
    with pytest.raises(DataError, match=r"timestamp\(created\).*use try_timestamp"):
        parse_value("timestamp(created)").evaluate(table)
    assert parse_value("try_timestamp(created)").evaluate(table).to_pylist() == [None]


def test_lower_knows_the_final_sigma():
    lowered = parse_value("lower(t)").evaluate(pa.record_batch({"t": ["ΣΑΣ ΠΩΣ, Σ"]}))
    assert lowered.to_pylist() == ["ΣΑΣ ΠΩΣ, Σ".lower()]


def test_steps_of_format_2_keep_their_rules_when_written_again():
    def reopened(kind, **stored):
        return kind.restore(kind.stored_values.write(kind.restore(stored, {})), {})

    words = reopened(Text, column="c", bits=20, weighting="unit")
    assert slots(words, ["straße"]) != slots(words, ["strasse"])
    ids = reopened(Hashed, column="c", bits=20)
    assert slots(ids, ["7.0"]) != slots(ids, [7])
    edge = float(np.float32(0.7))
    bins = reopened(Binned, column="c", name="c.bin", edges=[edge], levels=["0", "1"])
    assert bins.texts(pa.record_batch({"c": [edge, 0.7]}))[1].tolist() == [0, 1]
    derived = reopened(Derived, name="d", expression="c * 1")
    table = pa.record_batch({"c": pa.array([0.7], pa.float32())})
    assert derived.added_to(table)["d"].to_pylist() == [edge]


@pytest.mark.parametrize("rows", [200, 600])
@pytest.mark.parametrize("kind", [TreeClassifier, streamclf.BoostingClassifier])
def test_a_value_midway_between_two_of_training_takes_one_branch(kind, rows):
    model = kind().fit(pa.concat_tables([priced(PRICES[:rows:2])] * 10), "y")
    wide, narrow = (model.predict_proba(priced(WIDTHS[name])) for name in ("float64", "float32"))
    assert np.ptp(wide[:, 0]) > 0.1
    assert_array_equal(wide, narrow)


@pytest.mark.parametrize(
    ("fitted_in", "later", "options"),
    [
        ("Asia/Tokyo", None, {}),
        (None, "Asia/Tokyo", {}),
        ("Asia/Tokyo", None, {"derive": "day = date(id)", "exclude": "id"}),
    ],
)
def test_times_that_may_be_local_or_utc_are_refused(fitted_in, later, options):
    old, new = (with_ids(pa.array([0, 90_000], pa.timestamp("s", z))) for z in (fitted_in, later))
    model = LeastSquaresClassifier(**options).fit(old, "y")
    with pytest.raises(DataError, match=r"Column 'id' had .* time zone"):
        model.predict(new)


def test_arithmetic_on_float32_uses_the_decimal_that_was_written():
    rng = np.random.default_rng(0)
    digits, powers = rng.integers(-999_999, 10**6, 2000), rng.integers(-12, 1, 2000)
    written = [float(f"{n}e{power}") for n, power in zip(digits, powers, strict=True)]
    written += [12345.67, 0.0, 2.0**30, np.inf, None]
    table = pa.record_batch({"x": pa.array(written, pa.float32())})
    assert parse_value("x * 1").evaluate(table).to_pylist() == written
