"""Groups of flags that a command takes as one parameter."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import partial, wraps
from typing import Annotated, Any, get_args

from typer import Option

from streamclf.features.options import ColumnOptions, is_table
from streamclf.jobs.compare.options import CompareOptions
from streamclf.jobs.decide.options import DecideOptions
from streamclf.models.table import MODELS, options_class
from streamclf.options import Flag, Options, flag
from streamclf.rows.options import RowOptions

_parameter = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)


@dataclass(frozen=True)
class FlagGroup:
    """Flags as Typer's parameters, and the function that makes one argument of their values."""

    parameters: Sequence[inspect.Parameter]
    gather: Callable[..., Any]  # from their values to the command's argument


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """Return the command with each group replaced by its flags, as Typer needs them.

    A group is a dataclass of flags, or a type that is annotated with a `FlagGroup`.
    """
    parameters: list[inspect.Parameter] = []
    groups = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if group := _group_of(parameter.annotation):
            groups[name] = group
        parameters += (
            group.parameters if group else [parameter.replace(kind=parameter.KEYWORD_ONLY)]
        )

    @wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group.gather(**{p.name: values.pop(p.name) for p in group.parameters})
        command(**values)

    vars(run)["__signature__"] = inspect.Signature(parameters)
    return run


def _group_of(kind: Any) -> FlagGroup | None:
    if isinstance(kind, type) and is_dataclass(kind):
        own = [_parameter(f.name, default=f.default, annotation=f.type) for f in fields(kind)]
        return FlagGroup(own, kind)
    return next((mark for mark in get_args(kind) if isinstance(mark, FlagGroup)), None)


@dataclass(frozen=True)
class GivenOptions:
    """The flags that were given, as they were typed."""

    declared: Mapping[str, Flag]
    texts: Mapping[str, Any]

    def values(self) -> dict[str, Any]:
        return {
            name: self.declared[name].parse(text) if self.declared[name].metavar else text
            for name, text in self.texts.items()
        }

    @property
    def files(self) -> list[str]:
        """The files that these options name, which an output must not replace."""
        tables = ["costs", "embedding"] if is_table(self.texts.get("embedding")) else ["costs"]
        return [self.texts[name] for name in tables if name in self.texts]


def _option_flags(shared: type[Options], models: Collection[str], *left_out: str) -> FlagGroup:
    """Make flags of the shared and the models' options. Options of one name share a flag."""
    declared: dict[str, Flag] = {}
    owners: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    defaults: dict[str, Any] = {}
    for model, options in [("", shared), *((name, options_class(name)) for name in models)]:
        for name, own in options.flags().items():
            if name not in left_out:
                declared.setdefault(name, own)
                defaults.setdefault(name, getattr(options, name))
                owners[name][own.help] += [model] if model else []
    parameters = []
    for name, own in declared.items():
        helps = [f"{', '.join(who)}: {text}" if who else text for text, who in owners[name].items()]
        spelling = flag(name)
        if own.metavar is None and defaults[name] is not False:
            spelling = flag(f"no_{name}") if defaults[name] else f"{spelling}/{flag(f'no_{name}')}"
        kind = bool if own.metavar is None else list[str] if own.repeats else str
        shown = Option(spelling, metavar=own.metavar, help=" ".join(helps), show_default=False)
        unset = None if own.metavar or defaults[name] is None else False
        typed: Any = Annotated[kind if unset is False else kind | None, shown]
        parameters.append(_parameter(name, default=unset, annotation=typed))

    def gather(**values: Any) -> GivenOptions:
        given = {p.name: values[p.name] for p in parameters if values[p.name] is not p.default}
        switched_off = {name: False for name in given if defaults[name] is True}
        return GivenOptions(declared, given | switched_off)

    return FlagGroup(parameters, gather)


InspectFlags = Annotated[GivenOptions, _option_flags(ColumnOptions, ())]
DecideFlags = Annotated[GivenOptions, _option_flags(DecideOptions, ())]
RankingFlags = Annotated[GivenOptions, _option_flags(CompareOptions, ())]
FitFlags = Annotated[GivenOptions, _option_flags(RowOptions, MODELS)]
CompareFlags = Annotated[
    GivenOptions,
    _option_flags(RowOptions, MODELS, "random_features", "bandwidth", "keep_summaries", "holdout"),
]
