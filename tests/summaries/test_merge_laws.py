"""However rows are cut and in whatever tree their summaries merge, they give that of the whole.

To add a type, write a function under `@law()` that summarises a slice of the rows below. Where
two equal summaries may be held differently, give `law` a view that puts them in one form.
"""

import ast
import copy
from collections import Counter
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import streamclf
from streamclf.blocks.block import FeatureBlock
from streamclf.blocks.raw import RawBlock
from streamclf.blocks.sparse import Sparse
from streamclf.export.check import _Agreement
from streamclf.expressions.expression import WithFaults
from streamclf.features.steps.recount import _Shortlist
from streamclf.fitted.drift_baseline import SlotUsage, UnweightedProfile
from streamclf.jobs.compare.judging import ErrorSums
from streamclf.jobs.decide.passes import ScoreSurvey
from streamclf.jobs.evaluate.against import PairedSums
from streamclf.jobs.evaluate.slicing import ALL, Slicing
from streamclf.jobs.evaluate.sums import EvaluationSums
from streamclf.learning.drafting.text_numbers import _census
from streamclf.learning.kept_summaries.storing import Baseline
from streamclf.learning.sampling import WithSample
from streamclf.learning.survey import Survey
from streamclf.learning.tasks import CountedSummary
from streamclf.models.boosting.sampling import PrioritySample, SampledRows
from streamclf.models.examples import Examples
from streamclf.models.iterative.moments import _PowerSums
from streamclf.models.iterative.objective import LossDerivatives
from streamclf.models.logistic.model import _LargestMove
from streamclf.models.network.rounds import HoldoutRows
from streamclf.models.sample import _sample
from streamclf.models.tree.bins import BINS, ValueSample
from streamclf.models.tree.growing import NodeSummaries
from streamclf.rows.labels import MatchedKeys
from streamclf.rows.sketches import FileSketches
from streamclf.rows.target import Target
from streamclf.scoring.row_matches import _count_matches
from streamclf.sources.contract import Batch, RowOrigin
from streamclf.summaries.columns import ColumnMoments, ColumnSums, SlotMoments
from streamclf.summaries.moments import Grouping, MomentsBuilder
from streamclf.summaries.order import BitPrefix
from streamclf.summaries.outcomes import Outcomes, OutcomeSums, soft_metrics_of
from streamclf.summaries.quantiles import Quantiles
from streamclf.summaries.score_bins import BinGrid, ScoreBins
from streamclf.summaries.scores import ArraySums, ScoredRows, ScoreSample
from streamclf.summaries.table_sample import TableSample
from streamclf.summaries.tally import Tally
from streamclf.summaries.top_k import TopK

# A column far from 0, runs of nulls and sorted classes, so that the parts differ in kind.
ROWS, CLASSES, LEVELS = 90, 3, 4
WHOLE, INDEX, OFFSETS = slice(0, ROWS), np.arange(ROWS), np.array([0, 1e9, 5])
random = np.random.default_rng(0)
NUMBERS = random.normal(size=(3, ROWS)) + OFFSETS[:, None]
NUMBERS[1, :40] = NUMBERS[1, 70::3] = NUMBERS[2, -5:] = np.nan
CODES = random.integers(0, LEVELS, (1, ROWS)).astype(np.int32)
Y, W = np.sort(random.integers(0, CLASSES, ROWS)).astype(np.int32), random.uniform(0.1, 2, ROWS)
SCORES = random.normal(size=(ROWS, CLASSES)).round(1)  # with ties
KEYS = random.integers(0, 2**64, ROWS, np.uint64)
VALUES = ["a", None, "c", "d"]
LAWS = {}


def law(view=lambda summary: summary):
    def register(summarise):
        LAWS[summarise.__name__] = summarise, view
        return summarise

    return register


def raw(rows):
    return RawBlock.of(NUMBERS[:, rows].T, CODES[:, rows].copy())


def examples(rows):
    return Examples(FeatureBlock.of(SCORES, CODES, LEVELS), Y, W, KEYS).take(rows)


def counted(rows):
    return Counter(map(str, Y[rows]))


def in_one_frame(moments):
    return moments.moved(OFFSETS, np.arange(3), np.arange(CLASSES))


def by_value(tally):
    pairs = zip(tally.rows, tally.weights, strict=True)
    return dict(zip(tally.values.to_pylist(), pairs, strict=True)), tally.overflowed


def by_key(sample):
    return sample.class_rows, sample.class_totals, sample.rows.take(sample.rows.keys.argsort())


def in_order(top):
    return top.counts, np.sort(top.keys), top.least


@law(lambda moments: moments.profile())
def column_moments(rows):
    return ColumnMoments.of(raw(rows), Y[rows], W[rows], LEVELS, CLASSES)


@law(lambda each: ({key: in_one_frame(m) for key, m in each.cells.items()}, each.low, each.high))
def grouped_moments(rows, groups=(0, 1, 0), folds=2):
    builder = MomentsBuilder(Grouping(3, LEVELS, np.array(groups), folds))
    builder.add(raw(rows), Y[rows], W[rows], INDEX[rows] % folds)
    return builder.finish()


@law(in_one_frame)
def moments(rows):
    return grouped_moments(rows, (0, 0, 0), 1).cells[0, 0]


@law()
def column_sums(rows):
    return ColumnSums.of(raw(rows), np.array([[0], [3]]))


@law(by_value)
def tally(rows, limit=LEVELS):
    return Tally.combine([Tally.of(pa.array(VALUES), CODES[0, rows], W[rows], limit)])


@law(by_value)
def overflowing_tally(rows):
    return tally(rows, LEVELS - 1)


@law()
def array_sums(rows):
    return ArraySums((W[rows] @ SCORES[rows], np.bincount(Y[rows], W[rows], CLASSES)))


@law(by_key)
def score_sample(rows):
    return ScoreSample.of(7, ScoredRows(SCORES[rows], Y[rows], W[rows], KEYS[rows]))


@law(in_order)
def top_values(rows):
    return BitPrefix(kept=7).summarise(SCORES[rows, 0])


@law()
def score_bins(rows):
    return ScoreBins.of(SCORES[rows, 0], Y[rows] == 1, W[rows], BinGrid(12))


@law()
def outcome_sums(rows):
    """Of a model that knows one class, so that each part meets other unknown ones."""
    unknown = [k for k in np.unique(Y[rows]) if k]
    truth = np.searchsorted([0, *unknown], Y[rows])
    soft_metrics = soft_metrics_of(W[rows, None] / 2, truth, None)
    outcomes = Outcomes(truth, -(CODES[0, rows] % 2), W[rows], None, soft_metrics, SCORES[rows] > 0)
    return OutcomeSums.of(outcomes, 1, list(map(str, unknown)), fine=True)


@law()
def top_k(rows):
    top, distances = TopK.empty(CLASSES, 6), np.abs(SCORES[rows]).T
    nearest = distances.argsort(kind="stable")[:, :6]
    found = [np.sort(distances)[:, :6], *(each[rows][nearest] for each in (INDEX, Y, W))]
    for column, values in zip(top.columns, found, strict=True):
        column[:, : values.shape[1]] = values
    return top


@law(lambda s: (s.rows, s.dropped, s.files, by_value(s.labels), by_value(s.of_steps[0])))
def survey(rows):
    files = frozenset(INDEX[rows] // 25)
    labels = Tally.combine(
        [Tally.of(pa.array(VALUES).fill_null("?"), CODES[0, rows], W[rows], LEVELS)]
    )
    return Survey(len(Y[rows]), counted(rows), files, labels, {0: tally(rows)})


@law()
def agreement(rows):
    off = INDEX[rows][Y[rows] == 0]
    return _Agreement(
        len(Y[rows]), len(off), W[rows].max(initial=0), str(off[0]) if len(off) else None
    )


@law()
def counted_summary(rows):
    return CountedSummary(array_sums(rows), tuple(INDEX[rows]))


@law()
def with_faults(rows):
    return WithFaults(array_sums(rows), Counter(str(k) for k in Y[rows]))


@law(lambda sample: (sample.finish().table.to_pydict(), sample.finish().weights))
def table_sample(rows, most_bytes=10_000):
    table = pa.record_batch({"text": ["x" * n for n in range(ROWS)]})[rows]
    return TableSample(12, most_bytes).with_rows(table, KEYS[rows], W[rows])


@law(lambda sample: sample.finish().keys)
def table_sample_within_its_bytes(rows):
    return table_sample(rows, 300)


@law()
def slot_moments(rows):
    x = Sparse.of(np.ones(len(W[rows])), CODES[0, rows], NUMBERS[0, rows], LEVELS)
    return SlotMoments.of(x, W[rows]) if len(x) else SlotMoments.empty(LEVELS)


@law(lambda both: (both.summary, both.sample.finish().keys))
def with_sample(rows):
    return WithSample(array_sums(rows), table_sample(rows))


@law()
def evaluation_sums(rows):
    slices = {ALL: INDEX[rows]} | {(str(k),): INDEX[rows][Y[rows] == k] for k in set(Y[rows])}
    sums = [
        {key: summarise(own) for key, own in slices.items()}
        for summarise in (outcome_sums, column_sums, score_bins)
    ]
    return EvaluationSums(
        Slicing("y", None, CLASSES), *sums, counted(rows), counted(rows), len(Y[rows])
    )


@law(lambda sums: (sums.powers, sums.disagreement, sums.class_squares, by_key(sums.margins)))
def paired_sums(rows):
    ranked = ScoredRows(SCORES[rows, :2], Y[rows] % 2, W[rows], KEYS[rows])
    return PairedSums.of(SCORES[rows], W[rows], ranked, 10)


@law(lambda s: (by_key(s.sample), in_order(s.summaries["a"]), s.rows, s.dropped, s.fitted_rows))
def score_survey(rows):
    return ScoreSurvey(
        score_sample(rows), {"a": top_values(rows)}, len(Y[rows]), counted(rows), len(Y[rows])
    )


@law()
def error_sums(rows):
    wrong = {str(k): W[rows] @ (SCORES[rows] * (Y[rows, None] == k)) for k in set(Y[rows])}
    losses, bins = {"a": W[rows].sum()}, {"a": score_bins(rows)}
    return ErrorSums(W[rows] @ SCORES[rows], wrong, counted(rows), losses, bins)


@law()
def row_sample(rows):
    return _sample(9, 0.5, iter([examples(rows)]))


def kept_rows(sample):
    sample = copy.deepcopy(sample).cut()
    return sample.threshold, sample.column("table"), sample.weights()


@law(kept_rows)
def priority_sample(rows):
    piece = SampledRows(SCORES, Y, W, SCORES, W, W * 2.0**64 / KEYS).take(rows)
    return PrioritySample(9, 0, []).merge(PrioritySample(9, 0, [piece]))


@law(HoldoutRows.finish)
def holdout_rows(rows):
    return HoldoutRows([examples(rows)], W[rows].sum())


@law()
def value_sample(rows):
    distinct = [np.unique(SCORES[rows]), np.unique(np.outer(W[rows], W))[: BINS + 1]]
    ends = [[min(v, default=np.nan), max(v, default=np.nan)] for v in SCORES[rows].T]
    return ValueSample(distinct, SCORES[rows].T, np.array(ends))


@law()
def node_summaries(rows):
    histograms = {k: W[rows] @ (SCORES[rows] * (Y[rows, None] == k)) for k in set(Y[rows])}
    return NodeSummaries(histograms | {CLASSES: list(INDEX[rows])})


@law()
def loss_derivatives(rows):
    x = SCORES[rows]
    return LossDerivatives(W[rows].sum(), x.sum(), W[rows] @ x, (x.T @ x,))


@law()
def power_sums(rows):
    return _PowerSums(W[rows] @ SCORES[rows], np.abs(SCORES[rows]).max(axis=0), W[rows].nbytes)


@law()
def fold_weights(rows):
    return ArraySums((np.bincount(Y[rows], W[rows], CLASSES),))


@law(lambda found: sorted(found.shares))
def shortlist(rows):
    empty = _Shortlist("c", 5, 1000, {})
    return empty.merge(_Shortlist("c", 5, 1000, {str(n): n % 7 for n in INDEX[rows] % 40}))


@law()
def largest_move(rows):
    return _LargestMove(W[rows].max())


def sketched(rows):
    """Of two files, with rows that repeat."""
    table = pa.record_batch({"x": SCORES[:, 0], "y": Y})
    runs = (RowOrigin(0, "a", 0, 0, 50), RowOrigin(1, "b", 0, 0, ROWS - 50))
    return Batch(table, runs).filter(np.isin(INDEX, INDEX[rows]))


@law()
def file_sketches(rows):
    return FileSketches(("x",), ("y",), 12).with_rows(sketched(rows), pa.array(Y[rows]))


@law()
def matches(rows):
    wanted, target = file_sketches(WHOLE).by_file[0], Target("y", pa.int32())
    shard = SimpleNamespace(batches=lambda: [sketched(rows)])
    pairs = np.sort(wanted.hashes + wanted.labels)
    return _count_matches(["x"], target, wanted.hashes, pairs, [shard])


@law()
def matched_keys(rows):
    return MatchedKeys(
        len(Y[rows]), Y[rows].sum(), ROWS, np.packbits(np.isin(INDEX, KEYS[rows] % 90))
    )


def rows_by_reading(census):
    kinds = {str((sorted(map(str, t.fits)), t.is_ambiguous)): t.rows for t in census.tallies["x"]}
    return kinds, sorted(census.not_digits)


@law(rows_by_reading)
def numbers_in_text(rows):
    texts = np.array(["12", "1.5", "2,5", "word"])[INDEX % 4]
    batch = Batch(pa.record_batch({"x": texts}), (RowOrigin(0, "a", 0, 0, ROWS),))
    shard = SimpleNamespace(batches=lambda: [batch.filter(np.isin(INDEX, INDEX[rows]))])
    return _census(["x"], [shard])


def totals(sketch):
    """Runs depend on the cut, but the weight and the weighted sum of each number do not."""
    return sketch.weights.sum(axis=0), (sketch.weights * sketch.means).sum(axis=0), sketch.squares


@law(totals)
def quantiles(rows):
    return Quantiles.of(NUMBERS[:, rows].T, W[rows])


@law(lambda b: (totals(b.quantiles), totals(b.unweighted_quantiles), b.unweighted, b.slot_usage))
def baseline(rows):
    count, codes = len(Y[rows]), CODES[:, rows]
    profile = UnweightedProfile.of(SCORES[rows], codes, LEVELS, np.zeros((3, 9)), count)
    seen = np.packbits(np.isin(INDEX, KEYS[rows] % 90))
    usage = SlotUsage(seen, W[rows] @ SCORES[rows], W[rows] @ W[rows])
    unweighted = Quantiles.of(SCORES[rows], np.ones(count))
    return Baseline(quantiles(rows), unweighted, replace(profile, cells=np.zeros((0, 10))), usage)


def leaves(value, path=""):
    """The arrays and plain values inside a summary, each by where it lies."""
    if isinstance(value, FeatureBlock):
        value = {"dense": value.dense, "codes": value.codes}
    elif is_dataclass(value):
        value = {item.name: getattr(value, item.name) for item in fields(value)}
    elif isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        return {path: value.to_pylist() if isinstance(value, pa.Array) else value}
    return {p: leaf for key in value for p, leaf in leaves(value[key], f"{path}/{key}").items()}


def assert_same(found, expected, tolerance):
    assert found.keys() == expected.keys()
    for path, leaf in expected.items():
        if np.asarray(leaf).dtype.kind == "f":
            assert_allclose(found[path], leaf, tolerance, tolerance, err_msg=path)
        else:
            assert_array_equal(found[path], leaf, err_msg=path)


@st.composite
def trees(draw):
    """Some runs of rows, and at each step which two neighbours merge."""
    edges = [0, *sorted(draw(st.sets(st.integers(1, ROWS - 1), min_size=1, max_size=6))), ROWS]
    steps = [draw(st.integers(0, left - 1)) for left in range(len(edges) - 2, 0, -1)]
    return [slice(*pair) for pair in pairwise(edges)], steps


def merged(summarise, tree):
    parts, inputs = list(map(summarise, tree[0])), []
    for at in tree[1]:
        inputs += [(part, copy.deepcopy(leaves(part))) for part in parts[at : at + 2]]
        parts[at : at + 2] = [parts[at].merge(parts[at + 1])]
    for part, before in inputs:  # a task may run twice, so a merge must leave its inputs alone
        assert_same(leaves(part), before, 0)
    return parts[0]


@pytest.mark.parametrize("name", LAWS)
@settings(max_examples=8)
@given(tree=trees())
def test_any_cut_and_any_tree_give_the_whole(name, tree):
    summarise, view = LAWS[name]
    assert_same(leaves(view(merged(summarise, tree))), leaves(view(summarise(WHOLE))), 1e-9)


def test_every_type_that_merges_has_a_law():
    package = Path(streamclf.__file__).parent
    merging = {
        ".".join([*path.relative_to(package.parent).with_suffix("").parts, node.name])
        for path in package.rglob("*.py")
        if "def merge(" in (source := path.read_text("utf-8"))
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.ClassDef)
        and any(getattr(member, "name", None) == "merge" for member in node.body)
        and not any(ast.unparse(base).startswith("Protocol") for base in node.bases)
    }
    kinds = [kind for summarise, _ in LAWS.values() for kind in type(summarise(WHOLE)).__mro__]
    assert merging == {f"{k.__module__}.{k.__name__}" for k in kinds if "merge" in vars(k)}


@pytest.mark.parametrize("summarise", [column_moments, grouped_moments])
@settings(max_examples=8)
@given(tree=trees())
def test_merged_moments_are_numpy_s(summarise, tree):
    present, shifted = ~np.isnan(NUMBERS), np.nan_to_num(NUMBERS - OFFSETS[:, None])
    mean = shifted @ W / (present @ W)
    for runs in (tree[0], tree[0][::-1]):
        profile = merged(summarise, (runs, tree[1])).profile()
        assert_allclose(profile.mean - OFFSETS, mean, atol=2e-7)
        assert_allclose(profile.squares, (present * (shifted - mean[:, None]) ** 2) @ W, rtol=1e-11)
        assert_allclose(profile.observed, present @ W)
        assert_allclose(profile.class_totals, np.bincount(Y, W))
        assert_allclose(profile.level_weights.sum(axis=1), np.bincount(CODES[0], W))
        assert profile.nullable.tolist() == [1, 2]


def test_a_tally_is_exact_up_to_its_limit():
    counts = {value: rows for value, (rows, _) in by_value(tally(WHOLE))[0].items()}
    assert counts == dict(zip(VALUES, np.bincount(CODES[0]), strict=True))
    assert overflowing_tally(WHOLE).overflowed
