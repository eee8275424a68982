"""The columns of the predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from streamclf.errors import UsageError, listing
from streamclf.features.choice import expand
from streamclf.features.values import is_number
from streamclf.fitted.model import FittedModel
from streamclf.scoring import neighbours
from streamclf.scoring.list_columns import ListColumns
from streamclf.scoring.scorer import ScoredBatch, Scorer, no_probabilities
from streamclf.sources.contract import AS_WRITTEN, Batch, Catalog, Column
from streamclf.sources.meanings import ClassLabel


@dataclass(frozen=True)
class OutputColumns:
    """The columns to write beside `prediction`."""

    keep: tuple[str, ...] = ()
    proba: bool = False
    scores: bool = False
    embedded: bool = False
    top: int | None = None
    reasons: int | None = None
    neighbors: bool = False
    partition_by: tuple[str, ...] = ()  # these name folders, and are in no file


def kept_columns(patterns: Sequence[str], catalog: Catalog, model: FittedModel) -> list[str]:
    """Return the names to read for `--keep`. A glob takes a struct whole, without its leaves."""
    columns = catalog.columns
    found = expand(patterns, columns, "--keep")
    known = model.encoder.layout.column_spellings
    from_text = {name for name in known if known[name] or columns[name].spellings}

    def is_recast(column: Column) -> bool:
        """Whether reading converts its values, so that a copy must ask for them as written."""
        is_parsed = column.name in from_text or (column.is_category and bool(column.spellings))
        if isinstance(column.meaning, ClassLabel):  # read as the predictions are written
            return False
        is_code = column.is_text_key or column.keeps_spelling
        return bool(column.meaning or is_code or (is_parsed and is_number(column.type)))

    names = [name for name in found if name in patterns or columns[name].parent not in found]
    return [name + AS_WRITTEN if is_recast(columns[name]) else name for name in names]


def with_keys(keep: list[str], keys: Sequence[str], catalog: Catalog) -> list[str]:
    """Add the keys of `--partition-by`. A hive key is read as written, to keep folder names."""
    if "prediction" in keys and "prediction" in catalog.columns:
        raise UsageError("--partition-by prediction is ambiguous: the data has that column too.")
    columns = [
        catalog.column(n, "--partition-by") for n in dict.fromkeys(keys) if n != "prediction"
    ]
    others = [name for name in keep if name.removesuffix(AS_WRITTEN) not in keys]
    return others + [c.name + AS_WRITTEN if c.spellings else c.name for c in columns]


def output_schema(
    scorer: Scorer, catalog: Catalog, keep: Sequence[str], wanted: OutputColumns, lists: ListColumns
) -> pa.Schema:
    classes, psi = scorer.classes, scorer.predictor.constellation
    if wanted.proba and not scorer.has_probabilities:
        raise no_probabilities()
    fields = [("prediction", classes.type)]
    for prefix, is_wanted in (("proba", wanted.proba), ("score", wanted.scores)):
        fields += [(f"{prefix}_{text}", pa.float64()) for text in classes.texts if is_wanted]
    if wanted.embedded:
        if psi is None:
            raise UsageError("--embedded needs a model fitted on square loss. Use --scores.")
        fields.append(("embedded", pa.list_(pa.float64(), psi.shape[1])))
    fields += neighbours.neighbour_fields(scorer.predictor) if wanted.neighbors else []
    fields += lists.fields(scorer)
    kept = {}
    for name in keep:
        column = catalog.column(name.removesuffix(AS_WRITTEN), "--keep")
        kept[column.name] = column.type if name == column.name else column.written_type
    if clash := [name for name, _ in fields if name in kept]:
        raise UsageError(
            f"--keep names {listing(clash)}, which the output has a column of its own for. "
            "Leave it out, or rename it in the data."
        )
    return pa.schema([*kept.items(), *fields])


def number_columns(
    scorer: Scorer, scored: ScoredBatch[Batch], wanted: OutputColumns
) -> list[pa.Array]:
    """Compute the probabilities, scores, embedding and neighbours that were asked for."""
    matrices = [scorer.probabilities(scored.scores)] if wanted.proba else []
    matrices += [scored.scores] if wanted.scores else []
    columns = [pa.array(column) for matrix in matrices for column in matrix.T.copy()]
    if wanted.embedded:
        embedded = scorer.predictor.embed(scored.x)
        columns.append(pa.FixedSizeListArray.from_arrays(embedded.ravel(), embedded.shape[1]))
    if wanted.neighbors:
        columns += neighbours.neighbour_columns(scorer.predictor, scored)
    return columns
