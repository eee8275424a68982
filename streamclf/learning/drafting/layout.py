"""Chooses the feature columns from a fit's options, and builds the steps of φ that read them."""

from collections.abc import Collection, Sequence
from functools import partial

import pyarrow as pa

from streamclf.errors import DataError, UsageError, listing
from streamclf.features.choice import CandidateColumn, cross_of, draft_layout, expand, hashing_steps
from streamclf.features.layout import Layout
from streamclf.features.options import crosses, definition
from streamclf.features.steps.bins import Binned
from streamclf.features.steps.derived import Derived
from streamclf.features.values import is_discrete, is_spark_matrix, is_spark_vector
from streamclf.learning.drafting.keys import key_columns
from streamclf.learning.drafting.text_numbers import decimal_marks
from streamclf.learning.drafting.vectors import as_sparse, list_lengths
from streamclf.rows.derived import with_derived
from streamclf.rows.options import RowOptions
from streamclf.rows.scan import Scan, with_leaves
from streamclf.rows.target import Target
from streamclf.sources.memory import MATRIX_COLUMN

_INDEX = "it is an index, not data (name it in --features to use it)"


def draft_features(
    scan: Scan, target: Target | None, settings: RowOptions, skip: Collection[str] = ()
) -> tuple[Layout, dict[str, str]]:
    """Return the layout, with no levels learned yet, and {column: why it is not a feature}."""
    derived = Derived.of(settings.derive, scan.catalog.columns)
    made = [step.name for step in derived]
    catalog, selected = with_derived(scan.catalog, derived), [*scan.selected, *made]

    def chosen(patterns: Sequence[str], option: str) -> list[str]:
        return with_leaves(catalog, expand(patterns, selected, option))

    reserved = set(with_leaves(catalog, target.reserved_columns)) if target else set()
    named = {*(settings.features or ()), *made} & set(selected)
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
    kinds = {name: catalog.columns[name].type for name in [*wanted, *made]}
    structs = {name for name, kind in kinds.items() if _has_parts(kind)}
    # If a struct holds one value, such as a Spark vector, its fields are features only if named.
    stored = {name for name in kinds if pa.types.is_struct(catalog.columns[name].stored_type)}
    wholes = tuple(f"{name}." for name in stored - structs)
    inner = {name for name in kinds if catalog.columns[name].parent and name.startswith(wholes)}
    excluded |= structs | (inner - named)
    names = [name for name in kinds if name not in excluded]
    types = {name: catalog.columns[name].type for name in selected}
    by_value = {
        *categorical,
        *hashed,
        *(name for name in selected if catalog.columns[name].is_category),
    }
    crossed = [cross_of(parts, types, by_value) for parts in crosses(settings.cross)]
    in_crosses = {catalog.column(name, "--cross").name for c in crossed for name in c.columns}
    if idle := (set(settings.categorical) & set(catalog.columns)) - {*names, *in_crosses}:
        raise UsageError(f"--categorical names {listing(sorted(idle))}, which is not a feature.")
    # A pandas or xarray index is left out, so it does not matter if some files lack that column.
    unused = {name for name in names if catalog.columns[name].is_index} - named
    columns = [catalog.columns[n] if n in unused else catalog.column(n, "a feature") for n in names]
    for column in columns:
        if column.stray and column.name not in categorical | unused:
            raise DataError(f"{column.stray} Or name the column in --categorical or --exclude.")
    uses = settings.column_uses
    settled = named | categorical | uses.keys()
    unwanted = dict.fromkeys(unused, _INDEX)
    unwanted |= key_columns(scan, [c for c in columns if c.name not in settled | unused])
    # These text columns are never parsed as numbers. They include any that a filter, an expression
    # or a stored model reads as text.
    as_text = {*made, *in_crosses, *scan.fitted.text_keys, *categorical, *unwanted, *uses}
    as_text.update(*(each.columns for each in (scan.where, *derived) if each))
    marks = decimal_marks(scan, [c for c in columns if c.name not in as_text])
    candidates = [
        CandidateColumn(
            c.name,
            c.type,
            c.name in named,
            c.name in categorical,
            unwanted.get(c.name),
            c.is_category,
            uses.get(c.name),
            marks.get(c.name),
        )
        for c in columns
    ]
    settled |= unwanted.keys()
    doubts = (c.category_doubt for c in columns if c.category_doubt and c.name not in settled)
    catalog.warnings.extend(doubts)
    is_matrix = names == [MATRIX_COLUMN] and not catalog.files
    is_matrix = is_matrix and pa.types.is_fixed_size_list(kinds[MATRIX_COLUMN])
    lengths_of = partial(list_lengths, scan)
    layout, left_out = draft_layout(candidates, crossed, settings, lengths_of, is_matrix)
    if settings.bins and not any(
        isinstance(p, Binned) for s in layout.categorical for p in s.parts
    ):
        catalog.warnings.append(
            "--bins had no effect: it leaves vectors and sparse matrices as they are."
        )
    sparse = {step: own for step in layout.numeric if (own := as_sparse(scan, step, settings))}
    steps = [step for step in layout.steps if step not in sparse]
    hashed |= {name: kinds[name] for name, use in uses.items() if use.hashed}
    texts |= {
        name: kinds[name] for name, use in uses.items() if use.use == "text" and not use.reason
    }
    steps += [*hashing_steps(hashed, texts, settings.sparse_use), *sparse.values()]
    derived = [step.with_input_types(lambda name: catalog.columns[name].type) for step in derived]
    layout = Layout(tuple(derived)).only(steps)
    layout = layout.with_spellings(lambda name: catalog.columns[name].spellings)
    if leaked := reserved.intersection(layout.columns) - {target.group if target else None}:
        raise UsageError(
            f"--derive or --cross makes a feature of {listing(sorted(leaked))}, which gives the "
            "label or the weight. Leave it out."
        )
    if dropped := set(layout.columns) - set(selected):
        raise DataError(f"--derive needs {listing(sorted(dropped))}, which is dropped. Select it.")
    return layout, left_out


def id_columns(scan: Scan, settings: RowOptions) -> list[str]:
    """A list of the `--id` column's name, or an empty list. That column is never a feature."""
    if (name := settings.id_column) is None:
        return []
    if not is_discrete(kind := scan.catalog.column(name, "--id").type):
        raise DataError(
            f"--id needs plain values, but {name!r} holds {kind}. Name a column of keys."
        )
    if name in (settings.features or ()):
        raise UsageError(f"--features names {name!r}, which is the --id. Leave it out.")
    return [name]


def refuse_derived(settings: RowOptions, scan: Scan) -> None:
    """Refuse a --derive column as label, weight or group, which are read before deriving."""
    made = {definition(text)[0] for text in settings.derive} - set(scan.catalog.columns)
    for option in ("label", "weight", "group"):
        if (name := getattr(settings, option)) in made:
            remedy = "Give it the expression itself." if option == "label" else "Name another."
            raise UsageError(f"--{option} cannot be the derived column {name!r}. {remedy}")


def _has_parts(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and not (is_spark_vector(kind) or is_spark_matrix(kind))
