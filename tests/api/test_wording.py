import re

import pyarrow as pa
import pytest

import streamclf as s
from tests.jobs.judged import rows

TABLE = rows(200, 0)


def fitted():
    return s.LeastSquaresClassifier().fit(TABLE, "y")


@pytest.mark.parametrize(
    ("call", "wording"),
    [
        (lambda: [fitted().save("m") for _ in "12"], "`overwrite=True`"),
        (lambda: s.TreeClassifier(max_depth=0).fit(TABLE, "y"), "`max_depth` is a whole number"),
        (lambda: s.LDAClassifier().fit(TABLE, "--z"), "'--z' (`y`)"),
        (lambda: fitted().decide(min_precision=0.5), "`min_precision` needs labelled X that"),
        (lambda: fitted().decide(rows(9, 1), max_alerts=0.01), "`max_alerts=0.01` at confidence"),
        (lambda: fitted().decide(threshold=0.5), "or fit `LogisticClassifier`."),
        (lambda: fitted().evaluate(TABLE, sample_weight="site"), "`sample_weight` needs numbers"),
        (lambda: fitted().evaluate(TABLE, top=1000), "`top=1_000` asks for more"),
        (lambda: fitted().predict_to(TABLE, "p", proba=True), "`decide(X, y, calibrate=True)`"),
        (lambda: s.compare(TABLE, "z", "lda"), "(`label`)"),
        (lambda: s.compare(TABLE, "y", "lda", holdout="a > 0", folds=3), "with `l2='auto'`."),
        (lambda: s.compare(TABLE, "y", "lda", holdout="a > --99"), "`holdout='a > --99'` selects"),
        (lambda: s.compare(TABLE, "y", "lda", metric="auc"), "give `rank_by` one of"),
        (lambda: fitted().predict(pa.table({"--a": [1]})), "'--a'"),
    ],
)
def test_errors_name_arguments_and_leave_the_user_s_text(call, wording, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(s.StreamclfError, match=re.escape(wording)) as raised:
        call()
    assert " --" not in str(raised.value).replace("> --99", "")
