"""What `update` and `update --sync` share: matching a fitted model to the new data."""

from dataclasses import replace

from streamclf.errors import UsageError
from streamclf.features.layout import Layout
from streamclf.fitted.model import FittedModel
from streamclf.learning.start import Start
from streamclf.results import JobLog
from streamclf.rows.scan import Scan
from streamclf.rows.target import ARRAY_COLUMNS, Target
from streamclf.scoring.matching import check_columns, encoder_for


class ModelStart(Start):
    """The base of the `Start`s with which `learn` builds on the fitted model `old`."""

    def __init__(self, old: FittedModel, scan: Scan) -> None:
        self._stored_encoder = old.encoder
        # A model of one vector column reads the data's only vector, whatever its name.
        self.old = replace(old, encoder=encoder_for(old.encoder, scan))
        self._is_renamed = self.old.encoder is not old.encoder

    def bind(self, scan: Scan, log: JobLog) -> Target:
        """Check that the scan has the model's columns, and find its label and weight there."""
        settings = self.old.settings
        if {settings.label, settings.weight} & {*ARRAY_COLUMNS} - {*scan.catalog.columns}:
            raise UsageError(
                "The model was fitted on an array of labels or weights, which files do not hold. "
                "In Python, name their columns: load(MODEL).update(DATA, y, sample_weight)."
            )
        check_columns(self.old.encoder.layout, scan, log)
        target = Target.bind(scan, settings.label, settings.weight, settings.group, settings.seed)
        # Labels are checked against the old classes after the survey, not while they are read.
        return replace(target, known=None)

    def keeps_encoder(self) -> bool:
        """Whether φ should stay as it is: stored rows and random features are costly to remake."""
        return self.old.predictor.updates == "append" or bool(self.old.settings.random_features)

    def with_stored_name(self, model: FittedModel) -> FittedModel:
        """The new model, with its vector column named as in the old one."""
        if not self._is_renamed:
            return model
        name = self._stored_encoder.layout.columns[0]
        return replace(model, encoder=model.encoder.of_column(name))

    def with_old_rule(self, model: FittedModel, log: JobLog) -> FittedModel:
        """The new model, with the parts of the old decision rule that suit its new scores."""
        same_classes = model.classes.texts == self.old.classes.texts
        totals = model.profile.class_totals
        policy, warning = self.old.policy.after_update(model.kappa, totals, same_classes)
        if warning:
            log.warn(warning)
        return replace(model, policy=policy)


def with_spellings(layout: Layout, scan: Scan) -> Layout:
    """Record how the scan's folder names write each partition value, such as 00501 for 501."""
    return layout.with_spellings(lambda name: scan.catalog.columns[name].spellings)
