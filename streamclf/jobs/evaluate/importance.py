"""`--importance`: how much the loss rises when a column takes other rows' values."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from streamclf.arrays import Array, Floats, is_identity, scramble
from streamclf.blocks.block import FeatureBlock, OneHot
from streamclf.expressions.expression import counting_faults
from streamclf.features.steps.cross import Cross
from streamclf.features.steps.derived import Derived
from streamclf.features.steps.step import SparseStep
from streamclf.learning.sampling import sample_keys
from streamclf.models.additive import AdditiveForm
from streamclf.rows.scan import batches_of
from streamclf.rows.target import Target
from streamclf.scoring.scorer import Scorer
from streamclf.sources.contract import Batch, Shard
from streamclf.summaries.outcomes import log_losses
from streamclf.summaries.scores import ArraySums
from streamclf.summaries.table_sample import SampledRows, TableSample

DONORS = TableSample(most_rows=1 << 14, most_bytes=4 << 20)


@dataclass(frozen=True)
class ImportanceTask:
    """Measures permutation importance on some shards, with values from a sample of donor rows."""

    scorer: Scorer
    target: Target
    donors: SampledRows  # whose values the rows take

    def __call__(self, shards: Sequence[Shard]) -> ArraySums:
        """Σw times the rise in loss for each column; the rows and Σw."""
        rises, totals = np.zeros(len(self.scorer.encoder.layout.columns)), np.zeros(2)
        for rows in self.target.read(batches_of(shards), Counter()):
            truth = self.scorer.classes.encode(rows.labels)
            w = np.ones(len(rows)) if rows.weights is None else rows.weights
            totals += len(rows), w.sum()
            with counting_faults():  # faults in rows with swapped values are not reported
                outputs = self._outputs_in_turn(rows.batch)
                own, *others = (w * (truth >= 0) @ self._losses(z, truth) for z in outputs)
            rises += np.array(others) - own
        return ArraySums((rises, totals))

    def _outputs(self, x: FeatureBlock) -> Floats:
        """What the loss is taken of: scores, or else the predicted vector."""
        predictor = self.scorer.predictor
        return predictor.score(x) if self.scorer.has_probabilities else predictor.embed(x)

    def _losses(self, outputs: Floats, truth: Array) -> Floats:
        if self.scorer.has_probabilities:
            return log_losses(self.scorer.probabilities(outputs), truth)
        constellation = self.scorer.predictor.constellation
        assert constellation is not None
        return np.square(outputs - constellation[truth]).sum(axis=1)

    def _outputs_in_turn(self, batch: Batch) -> Iterator[Floats]:
        """Yield the outputs for the rows as they are, and then with each column swapped in turn."""
        encoder = self.scorer.encoder
        keys, count = sample_keys(batch, self.target), len(self.donors.keys)
        places = (scramble(keys, 0) % np.uint64(count)).astype(np.int64)
        places = (places + (self.donors.keys[places] == keys)) % count  # never the row itself
        table, taken = batch.table, self.donors.table.take(places)

        def encoded(table: pa.RecordBatch) -> FeatureBlock:
            return encoder.encode(encoder.layout.extract(table, batch.locate)[0])

        x, other = encoded(table), encoded(taken)
        yield (own := self._outputs(x))
        dense, codes = np.array(x.dense), np.array(x.codes)
        mixed = replace(x.with_dense(dense), categories=OneHot(codes, x.levels))
        for name in encoder.layout.columns:
            numbers, categories = self._places[name]
            if name in self._encoded_again:
                place = table.schema.get_field_index(name)
                yield self._outputs(encoded(table.set_column(place, name, taken.column(name))))
            elif self._form is not None:
                # Scoring every feature again would cost the number of columns squared.
                yield own + (self._terms(other, name) - self._terms(x, name))
            else:
                dense[:, numbers] = other.dense[:, numbers]
                codes[categories] = other.codes[categories]
                yield self._outputs(mixed)
                dense[:, numbers], codes[categories] = x.dense[:, numbers], x.codes[categories]

    def _terms(self, x: FeatureBlock, name: str) -> Floats:
        """What one column adds to the outputs, but for a constant."""
        form, (numbers, categories) = self._form, self._places[name]
        assert form is not None
        levels = OneHot(x.codes[categories], x.levels)
        terms = x.dense[:, numbers] @ form.theta[numbers]
        if categories:
            terms = levels.dot(form.theta[x.numbers.width :], terms)
        if form.squared is not None:
            own = [number for number in numbers if number < len(form.squared)]
            centred = x.dense[:, own] - self.scorer.encoder.scaling.rest[own]
            terms += np.square(centred) @ form.squared[own]
        return terms

    @cached_property
    def _form(self) -> AdditiveForm | None:
        """The outputs as a sum over the features, where they are exactly one."""
        predictor = self.scorer.predictor
        if not self.scorer.has_probabilities:
            linear = predictor.linear_form()
            return linear and AdditiveForm(*linear)
        # A softmax ignores the term that the form leaves out, and a calibration may not.
        is_exact = predictor.constellation is None or is_identity(predictor.constellation)
        return predictor.additive_form() if is_exact or not self.scorer.policy.calibrated else None

    @cached_property
    def _places(self) -> dict[str, tuple[list[int], list[int]]]:
        """Each column's places among the numbers of x, and among its categories."""
        encoder = self.scorer.encoder
        places: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for number, feature in enumerate(encoder.features[: encoder.dense_width]):
            places[feature.column][0].append(number)
        for number, step in enumerate(encoder.layout.categorical):
            places[step.column][1].append(number)
        return {name: places[name] for name in encoder.layout.columns}

    @cached_property
    def _encoded_again(self) -> set[str]:
        """The columns that feed shared features, so that swapping one needs the rows re-encoded."""
        encoder = self.scorer.encoder
        return {
            name
            for step in encoder.layout.steps
            if encoder.random_features or isinstance(step, Derived | Cross | SparseStep)
            for name in step.columns
        }
