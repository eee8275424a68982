"""Which of a scan's columns may become features."""

from collections.abc import Collection, Sequence
from functools import partial

import pyarrow as pa

from streamclf.errors import UsageError, listing
from streamclf.features.choice import CandidateColumn, draft_layout, expand, hashing_steps
from streamclf.features.layout import Layout
from streamclf.features.options import ColumnOptions
from streamclf.features.spark_vectors import vector_lengths
from streamclf.features.values import is_spark_matrix, is_spark_vector
from streamclf.rows.scan import Scan, with_leaves
from streamclf.rows.target import Target
from streamclf.sources.contract import Shard


def draft_features(
    scan: Scan, target: Target | None, settings: ColumnOptions, skip: Collection[str] = ()
) -> tuple[Layout, dict[str, str]]:
    """The steps for the columns that the options choose, and why any has none."""
    catalog = scan.catalog

    def chosen(patterns: Sequence[str], option: str) -> list[str]:
        return with_leaves(catalog, expand(patterns, scan.selected, option))

    reserved = set(with_leaves(catalog, target.columns)) if target else set()
    named = set(settings.features or ()) & set(scan.selected)
    if clash := named & reserved - {target.group if target else None}:
        raise UsageError(
            f"--features names {listing(sorted(clash))}, which gives the label or the weight and "
            "so cannot be a feature. Leave it out."
        )
    wanted = scan.selected if settings.features is None else chosen(settings.features, "--features")
    excluded = set(chosen(settings.exclude, "--exclude")) | (reserved - named) | set(skip)
    categorical = set(chosen(settings.categorical, "--categorical"))

    def to_hash(patterns: Sequence[str], option: str) -> dict[str, pa.DataType]:
        if barred := excluded.intersection(patterns) - {target.group if target else None}:
            raise UsageError(f"{option} names {listing(sorted(barred))}, which is not a feature.")
        found = [n for n in chosen(patterns, option) if n in patterns or n not in excluded]
        types = {name: catalog.column(name, option).type for name in found}
        return {name: kind for name, kind in types.items() if not pa.types.is_struct(kind)}

    hashed, texts = to_hash(settings.hash, "--hash"), to_hash(settings.text, "--text")
    excluded |= {*hashed, *texts}
    kinds = {name: catalog.columns[name].type for name in wanted}
    structs = {name for name, kind in kinds.items() if _has_parts(kind)}
    # A vector or an interval is one value, whose fields are features only when they are named.
    stored = {name for name in kinds if pa.types.is_struct(catalog.columns[name].stored_type)}
    wholes = tuple(f"{name}." for name in stored - structs)
    inner = {name for name in kinds if catalog.columns[name].parent and name.startswith(wholes)}
    excluded |= structs | (inner - named)
    names = [name for name in kinds if name not in excluded]
    if idle := (set(settings.categorical) & set(catalog.columns)) - set(names):
        raise UsageError(f"--categorical names {listing(sorted(idle))}, which is not a feature.")
    # An index is left out anyway, so it does not matter if some files lack it.
    unused = {name for name in names if catalog.columns[name].is_index} - named
    columns = [catalog.columns[n] if n in unused else catalog.column(n, "a feature") for n in names]
    candidates = [
        CandidateColumn(
            c.name,
            c.type,
            c.name in named,
            c.name in categorical,
            c.is_index,
            c.is_category,
            c.spellings,
        )
        for c in columns
    ]
    settled = named | categorical
    doubts = (c.category_doubt for c in columns if c.category_doubt and c.name not in settled)
    catalog.warnings.extend(doubts)
    layout, left_out = draft_layout(candidates, settings.time_parts, partial(_list_lengths, scan))
    return Layout((*layout.steps, *hashing_steps(hashed, texts, settings.sparse_use))), left_out


def _has_parts(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and not (is_spark_vector(kind) or is_spark_matrix(kind))


def _list_lengths(scan: Scan, column: str) -> set[int]:
    """The lengths of a column's first lists."""
    shards, step = scan.shards([column], 1024), 1
    while shards:
        for lengths in scan.runtime.map(_first_lengths, shards[:step], "Measuring vectors"):
            if lengths:
                return lengths
        shards, step = shards[step:], step * 8
    return set()


def _first_lengths(shard: Shard) -> set[int]:
    for batch in shard.batches():
        if batch.table.column(0).null_count < len(batch):
            return set(vector_lengths(batch.table.column(0)).drop_null().unique().to_pylist())
    return set()
