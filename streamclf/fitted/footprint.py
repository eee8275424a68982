"""Estimates the memory that a model needs, so that a job can reserve it before sizing batches."""

from collections.abc import Mapping

from streamclf.fitted.formats import v3
from streamclf.fitted.model import FittedModel
from streamclf.models.contract import Predictor
from streamclf.models.parts import MemoryPart, Part
from streamclf.runtime.budget import MemoryBudget
from streamclf.runtime.runtime import Runtime

_REMEDY = "Fit one with fewer classes, features or levels."
_LEVEL_COPIES = 3  # a level's text is held in the encoder, in a feature name and in a lookup array


def hold_model(model: FittedModel, runtime: Runtime, updating: bool = False) -> None:
    """Reserve the model's memory in the budget, or raise. An update also loads stored moments."""
    predictor, layout = model.predictor, model.encoder.layout
    parts = [
        MemoryPart(vars(model.profile)),
        *(p for p in model.summaries.values() if updating or isinstance(p, MemoryPart)),
    ]
    size = sum(part.nbytes for part in parts)
    if not predictor.loads_on_demand:
        size += predictor.copies_in_use * sum(p.nbytes for p in predictor.state()[1].values())
    if random := model.encoder.random_features:
        size += MemoryPart(random.stored_arrays.write(random)).nbytes
    size += _LEVEL_COPIES * sum(len(v or "") for step in layout.categorical for v in step.levels)
    what = (
        f"This {model.settings.model} model of {model.encoder.width:,} features and "
        f"{len(model.classes):,} classes"
    )
    runtime.budget = runtime.budget.holding(size, what, _REMEDY)


def require_room_to_load(kind: type[Predictor], parts: Mapping[str, Part], limit: int) -> None:
    """Raise if merely opening the stored model would exceed the memory limit."""

    def is_loaded(name: str) -> bool:
        if name.startswith("partition."):
            return False
        if name.startswith("summary."):
            return parts[name].nbytes <= v3.EAGER_SUMMARY_BYTES
        return not (kind.loads_on_demand and name.startswith("predictor."))

    size = sum(parts[name].nbytes for name in filter(is_loaded, parts))
    MemoryBudget(limit, 1).holding(size, "Opening this model", _REMEDY)
