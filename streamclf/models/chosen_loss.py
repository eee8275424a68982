"""The `--loss` and `--embedding` options of the models that take either loss."""

from dataclasses import dataclass

from streamclf.errors import UsageError
from streamclf.features.constellations import Embedding
from streamclf.options import check_choice


@dataclass(frozen=True)
class LossOptions:
    loss: str | None = None
    embedding: Embedding = None

    def __post_init__(self) -> None:
        if self.loss is not None:
            check_choice("--loss", self.loss, ("logistic", "square"))
        if self.loss == "logistic" and self.embedding is not None:
            raise UsageError(
                "--embedding applies to --loss square, and --loss logistic was given. Leave one "
                "of them out."
            )

    @property
    def is_square(self) -> bool:
        return self.loss == "square" or self.embedding is not None
