import string
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from streamclf import KNNClassifier, LDAClassifier, LeastSquaresClassifier
from streamclf.report.charts import decision_regions, voronoi_regions
from tests.jobs.judged import rows, written

AB = ("--label", "y", "--features", "a,b")


class Page(HTMLParser):
    """The texts of a page by the tag that holds them, and every address in it."""

    def __init__(self, html):
        super().__init__()
        self.texts, self.addresses, self._tag = {}, [], None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self._tag = tag
        self.texts.setdefault(tag, [])
        self.addresses += [v for name, v in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        if self._tag and data.strip():
            self.texts[self._tag].append(data)


def page_of(cli, *command):
    cli(*command, "--html", "page.html")
    page = Page(Path("page.html").read_text(encoding="utf-8"))
    assert all(address.startswith(("#", "data:")) for address in page.addresses)
    assert not {"script", "link"} & set(page.texts)
    return page


def test_two_classes(cli):
    cli("fit", written(rows(900, 0), "t.parquet"), *AB, "--model", "lda", "-o", "m")
    command = ("evaluate", "m", written(rows(900, 1), "u.parquet"), "--by", "site")
    page = page_of(cli, *command)
    assert set(page.texts["h2"]) >= {
        "Confusion matrix",
        "False alarm against miss",
        "Calibration",
        "False alarm by site",
        "Largest coefficients",
        "Decision regions",
    }
    result = cli(*command, "--json").json
    assert page.texts["td"][:4] == [str(count) for row in result["confusion"] for count in row]
    point = f"operating point: {result['false_alarm']:.1%}, {result['miss']:.1%}"
    assert point in page.texts["text"]


def test_26_classes_and_one_that_is_new(cli):
    letters = tuple(string.ascii_uppercase)
    cli("fit", written(rows(2000, 0, letters), "t.parquet"), *AB, "-o", "m")
    page = page_of(cli, "evaluate", "m", written(rows(900, 1, (*letters[1:], "new")), "u.parquet"))
    assert page.texts["th"][:27] == [*letters, "new"]
    assert {"Error by class", "The commonest mistakes"} <= set(page.texts["h2"])


def test_names_stay_text(cli):
    classes = ("<script>alert(1)</script>", r"$\nonsense$ & {{ 1 }}", "_日本\x1b")
    table = rows(900, 0, classes).rename_columns(["<b>$x^$", "b", "<i>", "w", "y"])
    data = written(table, "t.parquet")
    options = ("--exclude", "w,<i>", "--embedding", "reduced-one-hot", "--l2", "auto")
    cli("fit", data, "--label", "y", *options, "-o", "m")
    for command in (("show", "m"), ("evaluate", "m", data, "--by", "<i>")):
        page = page_of(cli, *command)
        assert not {"b", "i"} & set(page.texts)
        assert {*classes[:2], r"_日本\x1b", "<b>$x^$"} <= set(page.texts["text"])
        assert {"Choice of λ", "Voronoi diagram of the embedding"} <= set(page.texts["h2"])


def test_a_comparison(cli):
    data = written(rows(900, 0), "t.parquet")
    page = page_of(cli, "compare", data, *AB, "--models", "lda,knn", "--k", "auto")
    assert {"Ranking", "Choice of k for knn"} <= set(page.texts["h2"])
    assert any("asymptotic" in text for text in page.texts["p"])


def test_a_page_never_replaces_the_data_or_the_report(cli):
    data = written(rows(300, 0), "t.parquet")
    cli("fit", data, *AB, "-o", "m")
    before = Path(data).read_bytes()
    cli("evaluate", "m", data, "--html", data, code=2)
    cli("show", "m", "--html", "m/page.html", code=2)
    cli("show", "m", "--html", "same", "--report", "same", code=2)
    assert Path(data).read_bytes() == before


@pytest.mark.parametrize("kind", [LDAClassifier, KNNClassifier])
def test_regions_are_what_the_model_predicts(kind):
    table = rows(300, 0, (0, 1, 2))
    X = np.column_stack([table["a"], 100 + 10 * np.array(table["b"])])
    clf = kind().fit(X, table["y"])
    plane = decision_regions(clf._model)
    up, across = np.random.default_rng(0).integers(len(plane.classes), size=(2, 200))
    steps = (np.column_stack([across, up]) + 0.5) / len(plane.classes)
    points = plane.low + steps * (plane.high - plane.low)
    assert np.array_equal(plane.classes[up, across], clf.predict(points))
    assert voronoi_regions(clf._model) is None


def test_a_notebook_shows_estimators_and_results():
    clf = LeastSquaresClassifier()
    assert "Largest coefficients" not in clf._repr_html_()
    clf.fit(rows(500, 0), "y")
    assert "Largest coefficients" in clf._repr_mimebundle_()["text/html"]
    fragment = Page(clf.evaluate(rows(500, 1))._repr_html_())
    assert "Confusion matrix" in fragment.texts["h2"]
    assert "html" not in fragment.texts
