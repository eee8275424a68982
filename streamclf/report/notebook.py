"""Results that a notebook shows as tables and charts."""

from streamclf.models.contract import ReportTable
from streamclf.report import pages
from streamclf.results import Result


class DisplayedResult(Result):
    def _repr_html_(self) -> str:
        if self._command == "evaluate":
            return pages.evaluation_page(self, whole=False)
        if self._command == "compare":
            return pages.comparison_page(self, whole=False)
        facts = {k.replace("_", " "): v for k, v in self.items() if not isinstance(v, list | dict)}
        table = ReportTable(
            "Classes", ("class", "rows"), list(self.get("class_counts", {}).items())
        )
        cards = [pages.Card(table.title, table=table)] if table.rows else []
        return pages.render(f"Result of {self._command}", facts, cards, self, whole=False)


def displayed(result: Result) -> Result:
    return DisplayedResult(result._command, result)
