"""Merges the schemas of many inputs into one set of columns, noting each column's conflicts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa
from pyarrow import types

from streamclf.features.values import is_number, value_type
from streamclf.sources.contract import Column
from streamclf.sources.files import hive
from streamclf.sources.files.contract import DescribedInput, FileLayout, Keys
from streamclf.sources.meanings import ClassLabel, Meaning
from streamclf.sources.schema import CAST_FAULTS, Path, is_bytes, is_list, is_text, walk

# Given a column's name and a group, the first of its inputs that holds a value there, if any.
FirstFilled = Callable[[str, "AlikeInputs"], DescribedInput | None]
_UTC = {"UTC", "utc", "Etc/UTC", "+00:00", "Z"}


@dataclass
class AlikeInputs:
    """The inputs that have one layout and the same hive keys, and where they keep each column."""

    layout: FileLayout
    members: list[int] = field(default_factory=list)
    paths: dict[str, Path] = field(default_factory=dict)  # by the catalog's name
    types: dict[str, pa.DataType] = field(default_factory=dict)
    key_names: dict[str, str] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    meanings: dict[str, Meaning] = field(default_factory=dict)


class SchemaReconciler:
    """Groups the inputs by layout, and gives each column one name and one type across them."""

    def __init__(
        self, inputs: Sequence[DescribedInput], keys: Sequence[Keys], text_keys: Collection[str]
    ) -> None:
        self.inputs, self.keys, self.text_keys = inputs, keys, text_keys
        self.warnings: list[str] = []
        groups: dict[tuple[int, tuple[str, ...]], AlikeInputs] = {}
        # Writers guess an empty file's types, so those count only if all files are empty.
        filled = [number for number, each in enumerate(inputs) if each.file.rows]
        for number in filled or range(len(inputs)):
            layout = inputs[number].layout
            kind = (id(layout), tuple(keys[number]))
            if kind not in groups:
                groups[kind] = AlikeInputs(layout)
            groups[kind].members.append(number)
        self.groups = list(groups.values())
        self.doubts = dict(doubt for group in self.groups for doubt in group.layout.doubts)
        self.strays = dict(stray for group in self.groups[::-1] for stray in group.layout.strays)
        self.label_problems = dict(p for group in self.groups for p in group.layout.label_problems)
        self._bind_names()

    def columns(self, first_filled: FirstFilled) -> dict[str, Column]:
        stored = [name for group in self.groups for name in group.paths]
        keyed = [name for group in self.groups for name in group.key_names]
        return {name: self._column(name, first_filled) for name in dict.fromkeys(stored + keyed)}

    def _bind_names(self) -> None:
        """Give spellings that differ only in case one name, unless some input has both."""
        entries = [list(walk(group.layout.schema)) for group in self.groups]
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        distinct = set()
        for group, entry in zip(self.groups, entries, strict=True):
            names = {".".join(path) for path, *_ in entry} | set(self.keys[group.members[0]])
            folded = Counter(name.casefold() for name in names)
            distinct |= {name for name, count in folded.items() if count > 1}
            for name in names:
                spellings[name.casefold()][name] += len(group.members)

        def usual(name: str) -> str:
            folded = name.casefold()
            return (
                name
                if folded in distinct
                else max(spellings[folded], key=spellings[folded].__getitem__)
            )

        for group, entry in zip(self.groups, entries, strict=True):
            group.problems = {usual(name): problem for name, problem in group.layout.problems}
            group.key_names = {usual(key): key for key in self.keys[group.members[0]]}
            group.meanings = {usual(".".join(p)): each for p, each in group.layout.meanings}
            for path, kind, _ in entry:
                name = usual(".".join(path))
                if name in group.paths:
                    twice = f"has two columns named {name!r}. Rename one of them."
                    group.problems[name] = f"{self._first(group)} {twice}"
                group.paths[name], group.types[name] = path, kind

    def _column(self, name: str, first_filled: FirstFilled) -> Column:
        holders = [group for group in self.groups if name in group.paths]
        others = [group for group in self.groups if name not in group.paths]
        column = Column(name, pa.null())
        if holders:
            path = holders[0].paths[name]
            column = replace(
                self._stored_type(name, holders, first_filled),
                is_index=any(group.paths[name][0] in group.layout.index for group in holders),
                parent=self._name_of(path[:1], holders[0]) if len(path) > 1 else None,
                doubt=self.doubts.get(name) or self.strays.get(name),
                stray=self.strays.get(name),
                label_problem=self.label_problems.get(name),
            )
        if keyed := [group for group in others if name in group.key_names]:
            column = self._with_keys(column, keyed)
        problem = next((group.problems[name] for group in holders if name in group.problems), None)
        if lacking := [
            group for group in others if not self._supplies(group, column, first_filled)
        ]:
            count = sum(len(group.members) for group in lacking)
            problem = (
                f"Column {name!r} is in {self._first((holders or keyed)[0])} but is missing from "
                f"{self._first(lacking[0])}{f' and {count - 1:,} more' if count > 1 else ''}. "
                "Do without the column (--exclude), give only the files that have it, or add it "
                "to the others."
            )
        return replace(column, problem=problem) if problem else column

    def _supplies(self, group: AlikeInputs, column: Column, first_filled: FirstFilled) -> bool:
        """Whether a group without the column has it as a key, or as part of an all-null struct."""
        kind = group.types.get(parent := column.parent or "")
        if (
            column.parent
            and kind is not None
            and not pa.types.is_struct(kind)
            and (pa.types.is_null(kind) or first_filled(parent, group) is None)
        ):
            group.paths[column.name] = group.paths[parent]
            return True
        return column.name in group.key_names

    def _stored_type(
        self, name: str, holders: list[AlikeInputs], first_filled: FirstFilled
    ) -> Column:
        """The column in a type that holds every file's values, or with a problem if none does."""
        typed = [group for group in holders if not pa.types.is_null(group.types[name])] or holders
        examples = {id(group): self.inputs[group.members[0]] for group in typed}
        kinds = {value_type(group.types[name]) for group in typed}
        declarations = {(g.meanings.get(name), g.paths[name] in g.layout.categories) for g in typed}
        if (len(kinds) > 1 and not all(map(is_text, kinds))) or len(declarations) > 1:
            # Writers give a column of nulls any type, so only files with values count.
            filled = {id(g): each for g in typed if (each := first_filled(name, g)) is not None}
            typed = [group for group in typed if id(group) in filled] or typed[:1]
            examples |= filled
        votes = [(group.types[name], examples[id(group)]) for group in typed]
        merged = votes[0][0]
        for kind, each in votes:
            wider = common_type(merged, kind)
            if wider is None:
                other = next(
                    (vote for vote in votes if common_type(vote[0], kind) is None), votes[0]
                )
                problem = (
                    f"Column {name!r} holds {other[0]} in {other[1].file.path} but {kind} in "
                    f"{each.file.path}. Rewrite one of them with the other's type, or do without "
                    "the column (--exclude)."
                )
                return Column(name, merged, problem)
            merged = wider
        if pa.types.is_dictionary(merged) and len(self.inputs) > 1:
            # Together the files may have more values than any one file's codes can number.
            merged = pa.dictionary(pa.int32(), merged.value_type, merged.ordered)
        return self._as_declared(Column(name, merged), typed)

    def _as_declared(self, column: Column, groups: Sequence[AlikeInputs]) -> Column:
        """Add the meaning or category mark that the writers declare, if they agree on it."""
        name = column.name
        meanings = {group.meanings.get(name): group for group in groups}
        if len(meanings) == 1 and None not in meanings:
            return column.with_meaning(next(iter(meanings)))
        if any(each and type(each) is not Meaning for each in meanings):
            first, second, *_ = map(self._first, meanings.values())
            problem = (
                f"Column {name!r} is declared as one thing in {first} and as another in {second}. "
                "Rewrite one of them with the other's type, or do without the column (--exclude)."
            )
            if any(isinstance(each, ClassLabel) for each in meanings):
                problem = (
                    f"The numbers in column {name!r} do not stand for the same class names in "
                    f"{first} and in {second}. Rewrite the files with the names as text."
                )
            return replace(column, problem=problem)
        coded = {group.paths[name] in group.layout.categories: group for group in groups}
        if len(coded) == 2 and is_number(column.type):
            doubt = (
                f"Column {name!r} is a category in {self._first(coded[True])} and a number in "
                f"{self._first(coded[False])}. It is taken as a number: name it in --categorical "
                "if it is not one."
            )
            return replace(column, category_doubt=doubt)
        return replace(column, is_category=True) if False not in coded else column

    def _with_keys(self, column: Column, keyed: Collection[AlikeInputs]) -> Column:
        """Give a type to a hive key, or check it against the type in the files that store it."""
        name = column.name
        files = {
            self.keys[number][group.key_names[name]]: self.inputs[number].file.path
            for group in keyed
            for number in group.members
        }
        texts = [text for text in files if text is not None]
        if pa.types.is_null(column.type):
            declarations = {dict(g.layout.key_types).get(g.key_names[name]) for g in keyed} - {None}
            declared = declarations.pop() if len(declarations) == 1 else None
            if isinstance(declared, pa.DataType) and all(g.layout.binding for g in keyed):
                return replace(column, type=declared)
            kind, clash = (pa.string(), None) if name in self.text_keys else hive.infer_type(texts)
            if clash and declared is None:
                self.warnings.append(
                    f"The key {name!r} is {clash[0]!r} for {files[clash[0]]} and {clash[1]!r} for "
                    f"{files[clash[1]]}, so it is read as text and they stay apart. "
                    "If they are one number, spell them alike."
                )
            return hive.as_declared(
                replace(column, type=kind), texts, declared, name in self.text_keys
            )
        if hive.fits(texts, column.type) and not (column.meaning and texts):
            return column
        odd = next(
            (text for text in texts if not hive.fits([text], column.type)), next(iter(files))
        )
        problem = (
            f"Column {name!r} holds {column.type} where it is stored, but is {odd!r} in the path "
            f"{files[odd]}. Rename that folder, or do without the column (--exclude)."
        )
        return replace(column, problem=problem)

    def _first(self, group: AlikeInputs) -> str:
        return self.inputs[group.members[0]].file.path

    @staticmethod
    def _name_of(path: Path, group: AlikeInputs) -> str:
        if group.paths.get(path[0]) == path:
            return path[0]
        return next((name for name, each in group.paths.items() if each == path), path[0])


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """The type that holds the values of both types with their meaning unchanged, if there is one.

    Arrow promotes the plain types. It would also join text with bytes and structs of different
    fields, and would not join views or dictionaries with text, so those are settled here.
    """
    pair = first, second
    if first == second or pa.null() in pair:
        return second if types.is_null(first) else first
    if any(map(types.is_dictionary, pair)):
        values = common_type(*map(value_type, pair))
        both = all(map(types.is_dictionary, pair))
        return pa.dictionary(pa.int32(), values) if both and values is not None else values
    for is_kind, widest in ((is_text, pa.large_string()), (is_bytes, pa.large_binary())):
        if any(map(is_kind, pair)):
            return widest if all(map(is_kind, pair)) else None
    if any(map(types.is_nested, pair)):
        return _common_nested(first, second)
    schemas = [pa.schema({"": _exact(*each)}) for each in (pair, pair[::-1])]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except CAST_FAULTS:
        return None


def _exact(kind: pa.DataType, other: pa.DataType) -> pa.DataType:
    """Widen a type where Arrow would lose values: a decimal in float32, or uint64 in int64."""
    is_whole = types.is_integer(kind)
    if types.is_floating(other) and (is_whole or types.is_decimal(kind)):
        return pa.float64()
    if is_whole and types.is_decimal(other):
        return pa.decimal128(20)
    if pa.uint64() in (kind, other) and any(map(types.is_signed_integer, (kind, other))):
        return pa.decimal128(20)
    if types.is_date(kind):
        return pa.date32()
    return pa.timestamp(kind.unit, "UTC") if getattr(kind, "tz", None) in _UTC else kind


def _common_nested(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    pair = first, second
    if all(map(is_list, pair)):
        if (values := common_type(first.value_type, second.value_type)) is None:
            return None
        size, other = (getattr(kind, "list_size", None) for kind in pair)
        return pa.list_(values, size) if size and size == other else pa.large_list(values)
    if all(map(types.is_map, pair)):
        entry = common_type(first.field(0).type, second.field(0).type)
        return None if entry is None else pa.map_(entry[0].type, entry[1].type)
    if all(map(types.is_struct, pair)) and sorted({*first.names}) == sorted(second.names):
        fields = {each.name: common_type(each.type, second[each.name].type) for each in first}
        return None if None in fields.values() or len(fields) < len(first) else pa.struct(fields)
    return None
