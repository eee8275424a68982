"""Predictions written to Parquet, Delta or Zarr, one row for each input row."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial

import numpy as np
import pyarrow as pa

from streamclf.arrays import Json
from streamclf.errors import UsageError
from streamclf.expressions.expression import Faults, counting_faults, fault_warnings
from streamclf.fitted.model import FittedModel
from streamclf.jobs.gates import Gates, passed
from streamclf.jobs.predict.columns import (
    OutputColumns,
    kept_columns,
    number_columns,
    output_schema,
    with_keys,
)
from streamclf.jobs.predict.selected import SelectedRows
from streamclf.outputs.formats import OutputFormat, format_of
from streamclf.outputs.parquet_writing import most_file_rows
from streamclf.outputs.predictions import SELECTED, output_for
from streamclf.outputs.staged_shards import ShardWriter
from streamclf.results import JobLog, Result
from streamclf.rows.scan import Scan, batches_of, digest
from streamclf.rows.selection import Selection
from streamclf.runtime.runtime import RunOptions
from streamclf.scoring import neighbours
from streamclf.scoring.derived_columns import DerivedColumns
from streamclf.scoring.drift import Drift
from streamclf.scoring.drift_monitor import DriftMonitor, empty_column_sums
from streamclf.scoring.list_columns import ListColumns
from streamclf.scoring.scorer import Scorer, start_scoring
from streamclf.sources.contract import Shard
from streamclf.stores.read_ahead import last_pass
from streamclf.summaries.columns import ColumnSums


def predict(
    model: FittedModel,
    data: Selection,
    url: str,
    wanted: OutputColumns,
    execution: RunOptions,
    overwrite: bool,
    require: Sequence[str] | str = (),
    append: bool = False,
) -> Result:
    """Write the predictions. If a gate fails, nothing is published and the result says so."""
    if append and overwrite:
        raise UsageError(
            "--append keeps what the output holds, and --overwrite deletes it. Give one."
        )
    log, format = JobLog("predict"), format_of(url)
    gates = Gates.parse(require, _empty_result(model) if require else {})
    with start_scoring(model, data, execution) as runtime:
        scan = Scan.open(data, runtime, model.as_fitted)
        log.table_versions = scan.catalog.table_versions
        scorer = Scorer.bind(model, scan, log)
        derived = DerivedColumns.of(model, scan.catalog, [*wanted.keep, *wanted.partition_by])
        catalog = derived.added_to_catalog(scan.catalog)
        keep = with_keys(kept_columns(wanted.keep, catalog, model), wanted.partition_by, catalog)
        if scan.cubes:
            format = format.for_cubes(
                scan.cubes, len(scan.catalog.files), scorer.encoder.layout.columns
            )
        keep = format.to_keep(keep)
        lists = ListColumns.of(model, scorer, wanted.top, wanted.reasons, format.needs_fixed_lists)
        if wanted.neighbors:
            neighbours.check(model, log)
        schema = pa.schema([*format.added, *output_schema(scorer, catalog, keep, wanted, lists)])
        job = scan.job("predict", [model.checksum, asdict(wanted)]) if model.checksum else None
        keys = tuple(dict.fromkeys(wanted.partition_by))
        selected = SelectedRows(scan)
        rows_key = digest([model.checksum, asdict(wanted), selected.key])
        with output_for(
            format,
            append,
            url=url,
            job=job,
            key=job and rows_key,
            selected=selected,
            model_checksum=model.checksum,
            inputs=scan.inputs,
            overwrite=overwrite,
            schema=schema,
            keys=keys,
        ) as output:
            if output.finished is not None:
                stored = log.reused({k: v for k, v in output.finished.items() if k != SELECTED})
                return log.result({**stored, **gates.applied(stored)})
            task_bytes = runtime.budget.task_bytes
            more = neighbours.neighbour_values(scorer.predictor) if wanted.neighbors else 0
            most_rows, more = most_file_rows(schema, task_bytes), more + len(derived.types)
            shards = scorer.shards(scan, derived.to_read(keep), most_rows, more)
            plan = digest([shard.rows for shard in shards])
            receipts = output.begin(plan, len(shards), task_bytes)
            todo = [item for item in enumerate(shards) if item[0] not in receipts]
            watch = DriftMonitor.of(model)
            work = partial(
                _write_part,
                scorer,
                watch,
                format,
                keep,
                derived,
                wanted,
                lists,
                schema.names,
                output.writer,
            )
            rows, uploads = [shard.rows for _, shard in todo], not output.writer.run.is_local
            with last_pass():
                written = runtime.map(work, todo, "Predicting", rows, uploads)
            values = _totals(model, [*receipts.values(), *written], log)
            values |= {"parts": len(shards), "parts_resumed": len(receipts), "reused": False}
            values |= {"partitions_replaced": 0, "model_checksum": model.checksum}
            values |= format.facts(values["rows"])
            verdicts = gates.applied(log.result(values))
            if passed(verdicts):
                output.commit(dict(log.result(values)), runtime.mapper("Assembling"))
                values["partitions_replaced"] = output.replaced
                log.warn_all(output.warnings)
    return log.result(values | verdicts)


def _empty_result(model: FittedModel) -> Json:
    """Return a result for no rows, which has every key that a gate may name."""
    unseen = {item.name: 0 for item in model.encoder.layout.categorical}
    return _totals(model, [], JobLog("predict")) | {"unseen": unseen}


def _write_part(
    scorer: Scorer,
    watch: DriftMonitor,
    format: OutputFormat,
    keep: Sequence[str],
    derived: DerivedColumns,
    wanted: OutputColumns,
    lists: ListColumns,
    names: Sequence[str],
    writer: ShardWriter,
    item: tuple[int, Shard],
) -> Json:
    """Score one shard and stage its rows. Return the receipt that `_totals` adds up."""
    counts = np.zeros(len(scorer.classes) + 1, np.int64)  # abstentions first
    unseen: Counter[str] = Counter()
    visits = 0  # of rows to a k-NN model's partitions
    sums = empty_column_sums(scorer.encoder.layout)

    def tables() -> Iterator[pa.RecordBatch]:
        nonlocal sums, visits
        for scored in scorer.score(format.to_score(batches_of([item[1]])), lambda batch: batch):
            decided = scorer.decide(scored.scores)
            counts[:] += np.bincount(decided + 1, minlength=len(counts))
            unseen.update(scored.unseen)
            visits += int(np.sum(scored.details.get("visited", 0)))
            sums = sums.merge(watch.sums(scored.raw, watch.sample(scored.rows, scored)))
            table = derived.added_to(scored.rows.table)
            columns = [scored.rows.table.column(field.name) for field in format.added]
            columns += [table.column(name) for name in keep]
            columns += [scorer.classes.decode(decided), *number_columns(scorer, scored, wanted)]
            columns += lists.columns(scorer, scored, decided)
            yield pa.RecordBatch.from_arrays(columns, names)

    def receipt() -> Json:
        counted = {"unseen": dict(unseen), "faults": [[*key, n] for key, n in faults.items()]}
        return {"counts": counts.tolist(), "sums": sums.to_json(), "visits": visits, **counted}

    with counting_faults() as faults:
        return writer.write(item[0], tables(), receipt)


def _totals(model: FittedModel, receipts: Sequence[Json], log: JobLog) -> Json:
    """Add up the parts' receipts into the job's result, and warn of drift and faults."""
    counts, sums = (
        np.zeros(len(model.classes) + 1, np.int64),
        empty_column_sums(model.encoder.layout),
    )
    unseen: Counter[str] = Counter()
    faults: Faults = Counter()
    for receipt in receipts:
        faults.update({(whole, part, why): n for whole, part, why, n in receipt["faults"]})
        counts += receipt["counts"]
        unseen.update(receipt["unseen"])
        sums = sums.merge(ColumnSums.from_json(receipt["sums"]))
    drift = Drift(model, sums)
    log.warn_all([*fault_warnings(faults), *drift.warnings()])
    if not counts.any():
        log.warn("No rows were selected, so the output is empty.")
    visited = sum(receipt.get("visits", 0) for receipt in receipts) / max(counts.sum(), 1)
    return {
        "rows": counts.sum(),
        "class_counts": dict(zip(model.classes.texts, counts[1:], strict=True)),
        "abstained": counts[0],
        "unseen": dict(sorted(unseen.items())),
        "drift": drift.figures(),
    } | ({"partitions_visited": visited} if model.settings.model == "knn" else {})
