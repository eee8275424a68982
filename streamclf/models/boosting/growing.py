"""The only use of LightGBM: growing trees on a sample, and reading them back as arrays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.errors import DataError
from streamclf.models.boosting.binning import MOST_BINS, SampleBins, most_telling
from streamclf.models.boosting.features import BoostingFeatures
from streamclf.models.boosting.forest import Forest
from streamclf.models.boosting.sampling import PrioritySample, SampledRows
from streamclf.models.options import BoostingOptions

LAYOUT_ROWS = 2000  # from which LightGBM sees which features are sparse
# Each sampled row brings a gradient of about τ, so a leaf needs more of them to be believed.
_SAMPLING_PENALTY = 50
_SCREENED_NUMBERS = 500
_SPARSE_SHARE = 0.9  # of the values that are 0
_CATEGORICAL, _DEFAULT_LEFT, _NULLS_SEEN = 1, 2, 8  # bits of a split's decision type


def load_lightgbm() -> Any:
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        raise DataError(
            f"LightGBM, which grows the trees, cannot be loaded: {error}. It needs OpenMP: "
            "`brew install libomp` on macOS, `apt install libgomp1` on Debian."
        ) from error
    return lightgbm


def parameters(options: BoostingOptions, classes: int, rows: int, seed: int) -> Json:
    """LightGBM's defaults, but for those that overlook a rare class, value or level."""
    min_leaf = options.min_leaf or int(np.clip(rows // 10, 1, 20))
    return {
        **({"objective": "multiclass", "num_class": classes} if classes > 2 else {}),
        **({"objective": "binary"} if classes == 2 else {}),
        "num_leaves": options.leaves,
        "learning_rate": options.learning_rate,
        "min_data_in_leaf": min_leaf,
        "min_data_per_group": min_leaf,
        "min_sum_hessian_in_leaf": 1e-9,
        "lambda_l2": 1.0,  # keeps a rare class's leaves from blowing up
        "min_data_in_bin": 1,
        "feature_pre_filter": False,
        "enable_bundle": False,
        "seed": seed % 2**31,
        "deterministic": True,
        "verbosity": -1,
    }


@dataclass(frozen=True)
class Grower:
    parameters: Json
    features: BoostingFeatures
    patience: int  # rounds without a gain, after which it stops
    least_gain: float
    least_rounds: int = 0  # that are kept whatever the held-out loss
    screens: bool = False  # whether very wide data is cut to its most informative numbers

    def grow(
        self,
        sample: PrioritySample,
        held_out: SampledRows | None,
        loss: float,
        rounds: int,
        advance: Callable[[int], None],
    ) -> list[Forest]:
        """The trees up to the round at which the held-out `loss` was least.

        It empties the sample once LightGBM has binned it.
        """
        lightgbm = load_lightgbm()
        penalty = self.parameters["lambda_l2"] + _SAMPLING_PENALTY * sample.threshold
        levels = self.features.level_counts
        settings = self.parameters | {
            "lambda_l2": penalty,
            "max_bin": int(levels.max(initial=256)) + 3,
            # LightGBM never splits off a level with fewer rows than this.
            "cat_smooth": float(np.clip(len(sample) / levels.max(initial=1) / 2, 2, 10)),
        }
        tables, numbers = [piece.table for piece in sample.pieces], self.features.numbers
        used = np.arange(numbers)
        if self.screens and numbers > 2 * _SCREENED_NUMBERS:
            used = most_telling(tables, sample.column("y"), numbers, _SCREENED_NUMBERS)
        bins = SampleBins.choose(tables, numbers, self.parameters.get("max_bin", MOST_BINS), used)
        del tables
        # LightGBM would choose its layout by the clock. By rows it skips zeros, by columns not.
        zeros = sum(np.count_nonzero(piece.table == 0) for piece in sample.pieces)
        is_sparse = zeros > _SPARSE_SHARE * len(sample) * self.features.width
        settings["force_row_wise" if is_sparse else "force_col_wise"] = True
        rows = self._dataset(sample, bins, settings)
        sample.pieces.clear()
        booster, best = lightgbm.Booster(settings, rows), 0
        if held_out is not None:
            labels = _labels(held_out.y, held_out.weights, held_out.scores)
            table = bins.apply(held_out.table.copy())
            judged = rows.create_valid(table, **labels, params=rows.params)
            booster.add_valid(judged, "held out")
        for done in range(1, rounds + 1):
            if done > best + self.patience or booster.update():
                break
            now = loss if held_out is None else booster.eval_valid()[0][2]
            if held_out is None or done <= self.least_rounds or now < loss - self.least_gain:
                best, loss = done, now
            advance(1)
        text = booster.model_to_string(num_iteration=best) if best else ""
        trees = text.partition("end of trees")[0].split("\nTree=")[1:]
        return [_read_tree(tree, bins) for tree in trees]

    def _dataset(self, sample: PrioritySample, bins: SampleBins, settings: Json) -> Any:
        """The sample for LightGBM, which takes its bins from a table that has every value."""
        tables = [bins.apply(piece.table) for piece in sample.pieces]
        step = -(-len(sample) // LAYOUT_ROWS)
        every = bins.every_value(self.features.level_counts)
        layout = np.concatenate([every, *(t[::step] for t in tables)], dtype=np.float32)
        dataset = partial(
            load_lightgbm().Dataset,
            categorical_feature=list(range(self.features.numbers, self.features.width)),
            params=settings | {"bin_construct_sample_cnt": len(layout)},
        )
        labels = _labels(sample.column("y"), sample.weights(), sample.column("scores"))
        return dataset(tables, **labels, reference=dataset(layout)).construct()


def _labels(y: Array, weights: Floats, scores: Floats) -> Json:
    return {
        "label": y,
        "weight": None if (weights == 1).all() else weights,
        "init_score": scores if scores.shape[1] > 1 else scores[:, 0],
    }


def _read_tree(text: str, bins: SampleBins) -> Forest:
    """From LightGBM's text format, whose split i also makes leaf i + 1 out of its right side."""
    lines = dict(line.split("=") for line in text.splitlines() if "=" in line)

    def read(key: str, dtype: type = np.int64) -> Array:
        return np.array(lines.get(key, "").split(), dtype)

    left, kinds, threshold = read("left_child"), read("decision_type"), read("threshold", float)
    for split in reversed(range(len(left))):  # down to the leftmost leaf, written as ~leaf
        left[split] = left[left[split]] if left[split] >= 0 else left[split]
    feature, of_number = read("split_feature"), (kinds & _CATEGORICAL) == 0
    threshold[of_number] = bins.thresholds(feature[of_number], threshold[of_number])
    # Where LightGBM saw no null, it reads one as 0.
    null_right = np.where(kinds & _NULLS_SEEN, ~kinds & _DEFAULT_LEFT, threshold < 0).astype(bool)
    bounds, bits = read("cat_boundaries"), read("cat_threshold").astype("<u4")
    word_counts, words = np.zeros(len(left), np.int64), bytearray()
    for split in np.flatnonzero(kinds & _CATEGORICAL).tolist():
        own = bits[slice(*bounds[int(threshold[split]) :][:2])]
        staying = int.from_bytes(own.tobytes(), "little") << 1
        word_counts[split] = staying.bit_length() // 64 + 1
        words += staying.to_bytes(8 * word_counts[split], "little")
    values = read("leaf_value", float)
    return Forest(
        *(np.empty(0), np.array([len(left)]), feature, ~left, threshold, null_right),
        *(word_counts, read("split_gain", float), np.frombuffer(words, "<u8"), values),
        read("leaf_count") if len(left) else np.ones(1, np.int64),
    )
