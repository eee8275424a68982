"""From a model to its folder, and back from any version of the format."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from streamclf.arrays import Json
from streamclf.errors import DataError, StreamclfError
from streamclf.fitted.formats import v1
from streamclf.fitted.formats import v2 as current
from streamclf.fitted.model import FittedModel
from streamclf.models.parts import Part
from streamclf.models.table import MODELS
from streamclf.outputs.manifest import FORMAT_VERSION, StoredModel, open_model
from streamclf.outputs.model_folder import ModelOutput
from streamclf.results import plain

Contents = tuple[Json, Mapping[str, Part]]
# From each earlier version to the next.
_MIGRATIONS: dict[int, Callable[[Json, Mapping[str, Part]], Contents]] = {1: v1.migrate}


def commit(model: FittedModel, output: ModelOutput) -> FittedModel:
    """Store the model, and return it as it now stands in its folder."""
    description, parts = current.write(model)
    return restore(output.commit(plain(description), parts))


def save_model(model: FittedModel, url: str, overwrite: bool = False) -> FittedModel:
    inputs = [file.path for file in model.files]
    with ModelOutput(url, job=None, inputs=inputs, overwrite=overwrite) as output:
        return commit(model, output)


def load_model(url: str) -> FittedModel:
    return restore(open_model(url))


def restore(stored: StoredModel) -> FittedModel:
    contents: Contents = stored.description, stored.parts
    try:
        for version in range(stored.version, FORMAT_VERSION):
            contents = _MIGRATIONS[version](*contents)
        if (name := contents[0]["settings"]["model"]) not in MODELS:
            raise DataError(f"{stored.location} holds a {name!r} model. Upgrade streamclf.")
        model = current.read(*contents)
    except StreamclfError:
        raise
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise DataError(
            f"The model at {stored.location} is damaged: its manifest does not describe a model "
            f"({type(error).__name__}: {error}). Restore it from a copy, or fit it again."
        ) from error
    return replace(model, checksum=stored.checksum, folder=str(stored.location))
