"""Saves a model to its folder, and loads one from any version of the stored format."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from streamclf.arrays import Json
from streamclf.errors import DataError, StreamclfError
from streamclf.fitted.footprint import require_room_to_load
from streamclf.fitted.formats import v1, v2
from streamclf.fitted.formats import v3 as current
from streamclf.fitted.model import FittedModel
from streamclf.models.parts import MemoryPart, Part
from streamclf.models.table import MODELS, predictor_class
from streamclf.outputs.manifest import FORMAT_VERSION, StoredModel, open_model
from streamclf.outputs.model_folder import ModelOutput
from streamclf.results import JobLog, Result, plain
from streamclf.runtime.budget import parse_limit

Contents = tuple[Json, Mapping[str, Part]]  # a stored model's description, and its parts by name
# By format version, the function that converts a stored model to the next version.
_MIGRATIONS = {1: v1.migrate, 2: v2.migrate}


def commit(model: FittedModel, output: ModelOutput) -> FittedModel:
    """Store the model, and return it as it now stands in its folder."""
    description, parts = current.write(model)
    stored = output.commit(plain(description), parts)
    # Reuse the parts that are already in memory, since reading them back would duplicate them.
    held: dict[str, Any] = {
        name: part
        for name, part in parts.items()
        if isinstance(part, MemoryPart) and name.startswith(("predictor.", "summary."))
    }
    return restore(replace(stored, parts=stored.parts | held))


def save_model(
    model: FittedModel,
    url: str,
    overwrite: bool = False,
    replaces: str | None = None,
    read_from: str | None = None,
) -> FittedModel:
    inputs = [file.path for file in model.files]
    with ModelOutput(
        url, job=None, inputs=inputs, overwrite=overwrite, replaces=replaces, read_from=read_from
    ) as output:
        return commit(model, output)


def load_model(url: str, memory_limit: int | str | None = None) -> FittedModel:
    return restore(open_model(url), parse_limit(memory_limit))


def restore(stored: StoredModel, limit: int | None = None) -> FittedModel:
    contents: Contents = stored.description, stored.parts
    try:
        for version in range(stored.version, FORMAT_VERSION):
            contents = _MIGRATIONS[version](*contents)
        if (name := contents[0]["settings"]["model"]) not in MODELS:
            raise DataError(f"{stored.location} holds a {name!r} model. Upgrade streamclf.")
        if limit is not None:
            require_room_to_load(predictor_class(name), contents[1], limit)
        model = current.read(*contents)
    except StreamclfError:
        raise
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise DataError(
            f"The model at {stored.location} is damaged: its manifest does not describe a model "
            f"({type(error).__name__}: {error}). Restore it from a copy, or fit it again."
        ) from error
    return replace(model, checksum=stored.checksum, folder=str(stored.location))


def conclude(
    model: FittedModel, log: JobLog, output: ModelOutput | None
) -> tuple[FittedModel, Result]:
    """Record the job's result in a new model, and store the model if there is an output."""
    values = model.facts() | model.result | {"reused": False}
    model = model.with_result(log.result(values))
    return commit(model, output) if output else model, log.result(values)
