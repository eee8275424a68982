"""The label and the weight of each row, and the rows that are dropped for lack of them."""

from __future__ import annotations

import hashlib
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.arrays import Array, Floats, scramble
from streamclf.errors import DataError, UsageError, listing
from streamclf.expressions.expression import Expression, parse_value
from streamclf.features import values
from streamclf.features.labels import spellings as label_spellings
from streamclf.features.labels.classes import ClassMatcher
from streamclf.models.examples import folds_of
from streamclf.rows.scan import Scan
from streamclf.sources.contract import Batch, InputFile
from streamclf.sources.hugging_face import refuse_pooled_splits
from streamclf.sources.meanings import ClassLabel, only_value_of

# The names under which arrays given in Python join the data.
ARRAY_COLUMNS = LABEL_COLUMN, WEIGHT_COLUMN = "(y)", "(sample_weight)"
NULL_LABEL, ZERO_WEIGHT = "null_label", "zero_weight"
MAX_WEIGHT = 1e100  # leaves float64 room for sums of squares
_MOST_FRACTIONS = 20  # distinct values of a label that has fractions; half stars are 10
_CONDITION_SIGNS = re.compile(r"[<>=!`]|\b(and|or|not|in|is)\b")


@dataclass(frozen=True)
class HeldOutFold:
    """Selects the rows of one fold if `held_out`, and otherwise all the other rows."""

    folds: int
    fold: int
    held_out: bool


@dataclass(frozen=True)
class HeldOutRows:
    """Selects the rows that meet a condition if `held_out`, and otherwise all the other rows."""

    condition: Expression
    held_out: bool


Split = HeldOutFold | HeldOutRows


@dataclass(frozen=True)
class LabelledBatch:
    batch: Batch
    labels: pa.Array  # no nulls
    weights: Floats | None  # all above 0

    def __len__(self) -> int:
        return len(self.labels)

    def filter(self, keep: Array) -> LabelledBatch:
        if keep.all():
            return self
        weights = None if self.weights is None else self.weights[keep]
        return LabelledBatch(self.batch.filter(keep), self.labels.filter(pa.array(keep)), weights)


@dataclass(frozen=True)
class Target:
    """Reads each row's label, weight and group from a batch."""

    label: str | Expression  # a column's name, or an expression
    label_type: pa.DataType
    weight: str | None = None
    group: str | None = None
    seed: int = 0
    split: Split | None = None
    spellings: Mapping[str, values.Spellings] = field(default_factory=dict)  # of padded hive keys
    classes: pa.Array | None = None  # a model's classes, if labels must be converted to them
    known: pa.Array | None = None  # a model's text classes, if other spellings of them are refused
    # For each file, the rows in the files whose paths sort before it. If given, random draws follow
    # a row's place in the data, and so do not depend on the format or on the other columns.
    file_starts: tuple[int, ...] = ()

    @staticmethod
    def bind(
        scan: Scan,
        label: str,
        weight: str | None = None,
        group: str | None = None,
        seed: int = 0,
        split: Split | None = None,
    ) -> Target:
        catalog, classes = scan.catalog, scan.fitted.classes
        refuse_pooled_splits(catalog, scan.arguments)
        if re.fullmatch(r"`[^`]*`", label) and label not in catalog.columns:
            label = label[1:-1]
        bound = column_or_expression(label, catalog.columns)
        label_columns = [bound] if isinstance(bound, str) else bound.columns
        if catalog.label_columns and not {*label_columns, weight} & {*catalog.label_columns}:
            raise UsageError(
                f"The label {label!r} reads no column of --labels, which has "
                f"{listing(catalog.label_columns)}. Name one of those, or leave --labels out."
            )
        for column in map(catalog.columns.get, [*label_columns, weight or "", group or ""]):
            if column and (meaning := only_value_of(column.stored_type)):
                catalog.amend(column.with_meaning(meaning))
        for column in filter(None, map(catalog.columns.get, label_columns)):
            if column.label_problem:
                raise DataError(column.label_problem)
            if isinstance(said := column.meaning, ClassLabel):
                wants_numbers = classes is not None and values.is_number(classes.type)
                if said.read_as == "stored" or (wants_numbers and column.name == bound):
                    catalog.amend(column.with_meaning(replace(said, read_as="numbers")))
        if weight is not None and not values.is_number(catalog.column(weight, "--weight").type):
            found = catalog.columns[weight].type
            raise DataError(f"--weight needs numbers, but {weight!r} holds {found}. Convert it.")
        if group is not None and not values.is_discrete(catalog.column(group, "--group").type):
            found = catalog.columns[group].type
            raise DataError(f"--group needs plain values, but {group!r} holds {found}.")
        if isinstance(bound, str):
            kind = values.value_type(catalog.column(label, "--label").type)
        elif bound.columns:
            kind = values.value_type(scan.check(bound, "--label"))
        else:
            raise UsageError(f"--label {label!r} uses no column. Name one.")
        if not (values.is_discrete(kind) or pa.types.is_null(kind)):
            raise DataError(
                f"The label {label!r} holds {kind}, which cannot be classes. Use a column of "
                "numbers, strings, booleans or dates, or an expression."
            )
        # An older model drew its groups' folds from a key's number.
        keys = (bound, None if group in scan.fitted.literal else group)
        named = [catalog.columns[name] for name in keys if isinstance(name, str)]
        spellings = {column.name: column.spellings for column in named if column.keeps_spelling}
        if isinstance(bound, str) and bound in spellings:
            kind = pa.string()
        if classes is None or not ClassMatcher(classes).applies_to(kind):
            is_text = classes is not None and values.is_string(classes.type)
            known = classes if is_text and values.is_string(kind) else None
            return Target(bound, kind, weight, group, seed, split, spellings, known=known)
        return Target(bound, classes.type, weight, group, seed, split, spellings, classes)

    @property
    def label_columns(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else self.label.columns

    @property
    def reserved_columns(self) -> tuple[str, ...]:
        """The columns of the label, weight and group, which are not features."""
        return self.label_columns + tuple(n for n in (self.weight, self.group) if n is not None)

    @property
    def columns(self) -> tuple[str, ...]:
        splitting = self.split.condition.columns if isinstance(self.split, HeldOutRows) else ()
        return self.reserved_columns + splitting

    def read(self, batches: Iterable[Batch], dropped: Counter[str]) -> Iterator[LabelledBatch]:
        """The usable rows of each batch. The others are counted in `dropped`."""
        for batch in batches:
            if isinstance(self.split, HeldOutRows):
                batch = batch.filter(self.split.condition.mask(batch.table) == self.split.held_out)
            elif self.split:
                in_fold = folds_of(self._keys(batch), self.split.folds) == self.split.fold
                batch = batch.filter(in_fold == self.split.held_out)
            rows = self._labelled(batch, dropped)
            if self.weight is not None and len(rows):
                rows = self._weighted(rows, dropped)
            if len(rows):
                self._refuse_lookalikes(rows)
                yield rows

    def _refuse_lookalikes(self, rows: LabelledBatch) -> None:
        if self.known is None:
            return
        found = values.texts_of(rows.labels.unique())
        others = found.filter(pc.invert(pc.is_in(found, values.texts_of(self.known)))).to_pylist()
        if others and (groups := label_spellings.lookalikes(others, self.known.to_pylist())):
            held = label_spellings.keys_by_file(rows.labels, rows.batch.file_indices())
            label_spellings.refuse_lookalikes(str(self.label), groups, held)

    def by_position(self, files: Sequence[InputFile]) -> Target:
        """The target with its `file_starts`."""
        order = sorted(range(len(files)), key=lambda number: files[number].path)
        starts = dict(
            zip(order, accumulate((files[n].rows for n in order), initial=0), strict=False)
        )
        return replace(self, file_starts=tuple(starts[n] for n in range(len(files))))

    def identities(self, batch: Batch) -> Array:
        """A hash of each row, from which its random draws are made."""
        if not self.file_starts:
            return batch.identities()
        starts = self.file_starts
        runs = (replace(r, salt=0, first_row=starts[r.file] + r.first_row) for r in batch.runs)
        return replace(batch, runs=tuple(runs)).identities()

    def keys(self, batch: Batch, by_group: bool = False) -> Array:
        """A hash of each row for random draws, or with `by_group` of its group, for folds."""
        keys = self._keys(batch, by_group)
        # Hashed again within a split, whose rows would otherwise leave one fold empty.
        return scramble(keys, 1) if self.split else keys

    def _keys(self, batch: Batch, by_group: bool = True) -> Array:
        if self.group is None or not by_group:
            return scramble(self.identities(batch), self.seed)
        groups, indices = values.factorise(batch.table.column(self.group))
        texts = values.as_spelled(groups, self.spellings.get(self.group, ())).to_pylist()
        digests = (hashlib.blake2b(ascii(text).encode(), digest_size=8).digest() for text in texts)
        return scramble(np.frombuffer(b"".join(digests), "<u8"), self.seed).take(indices)

    def labels_in(self, table: pa.RecordBatch) -> pa.Array:
        if isinstance(self.label, str):
            labels = as_spelt(table.column(self.label), self.spellings.get(self.label, ()))
        else:
            labels = self.label.evaluate(table)
        if self.classes is None:
            return labels
        return ClassMatcher(self.classes).convert(labels, str(self.label))

    def labels_of(self, batch: Batch) -> tuple[pa.Array, Array | None]:
        """Every row's label, and a mask of the rows that lack one (None if no row does)."""
        labels, operands = self.labels_in(batch.table), []
        if not isinstance(self.label, str):
            needed = (name for name in self.label.columns if name not in self.label.null_tested)
            operands = [batch.table.column(name) for name in needed]
        gaps = [gap for gap in map(values.is_missing, [labels, *operands]) if gap is not None]
        return labels, np.logical_or.reduce(gaps) if gaps else None

    def refuse_quantity(self, labels: pa.Array, known: pa.Array | None) -> None:
        """Raise if the distinct `labels` look continuous, unless the `known` classes do too."""
        if _is_quantity(labels) and not (known is not None and _is_quantity(known)):
            name = str(self.label)
            name = f"`{name}`" if isinstance(self.label, str) and not name.isidentifier() else name
            middle = np.sort(values.numbers_of(labels))[len(labels) // 2]
            raise DataError(
                f"The label {str(self.label)!r} is continuous: it has fractions, and over "
                f"{_MOST_FRACTIONS} distinct values. Make it a condition, such as --label "
                f"{shlex.quote(f'{name} > {middle:g}')}. If they are codes, store them as text."
            )

    def _labelled(self, batch: Batch, dropped: Counter[str]) -> LabelledBatch:
        labels, missing = self.labels_of(batch)
        rows = LabelledBatch(batch, labels, None)
        if missing is None:
            return rows
        dropped[NULL_LABEL] += int(missing.sum())
        return rows.filter(~missing)

    def _weighted(self, rows: LabelledBatch, dropped: Counter[str]) -> LabelledBatch:
        column = values.as_floats(rows.batch.table.column(self.weight), pa.float64())
        weights = column.to_numpy(zero_copy_only=False)
        wrong = ~((weights >= 0) & (weights <= MAX_WEIGHT))
        if wrong.any():
            row = int(wrong.argmax())
            found = "null" if np.isnan(weights[row]) else f"{weights[row]:g}"
            raise DataError(
                f"The weight {self.weight!r} is {found} at {rows.batch.locate(row)}, but a weight "
                f"must be from 0 to {MAX_WEIGHT:g}. Mend it, or leave such rows out with --where."
            )
        if zeros := int((weights == 0).sum()):
            dropped[ZERO_WEIGHT] += zeros
        return LabelledBatch(rows.batch, rows.labels, weights).filter(weights > 0)


def _is_quantity(labels: pa.Array) -> bool:
    has_point = pa.types.is_floating(labels.type) or pa.types.is_decimal(labels.type)
    if not has_point or len(labels) <= _MOST_FRACTIONS:
        return False
    numbers = values.numbers_of(labels)
    return bool((numbers != np.floor(numbers)).any())


def as_spelt(keys: pa.Array, spellings: values.Spellings) -> pa.Array:
    """A hive key as the text of its folders, if there are `spellings`."""
    if not spellings:
        return keys
    distinct, indices = values.factorise(keys)
    return values.as_spelled(distinct, spellings).cast(pa.string()).take(indices)


def column_or_expression(label: str, columns: Collection[str]) -> str | Expression:
    """Parse `--label` as an expression, unless it is a column's name or looks like one.

    A mistyped name, such as fraud-flag or price (usd), is then reported as a missing column.
    """
    if label in columns:
        return label
    if _CONDITION_SIGNS.search(label):
        return parse_value(label)
    try:
        expression = parse_value(label)
    except UsageError:
        if label.partition("(")[2].removesuffix(")") in columns:  # such as hour(ts)
            raise
        return label
    is_meant = "(" in label or any(name in columns for name in expression.columns)
    return expression if is_meant else label
