"""The report that users hold."""

from dataclasses import asdict, fields, replace
from io import StringIO
from typing import Any

from rich.console import Console, Group

from sid_index.report.advice import advice_for
from sid_index.report.records import Findings
from sid_index.report.terminal import rendered
from sid_index.storage.atomic import AnyPath, replacing

_SCALE_FIELDS = ("radii", "counts", "values", "errors")


class Report:
    """Prints as a table, and shows as a page in a notebook."""

    def __init__(self, findings: Findings) -> None:
        self.findings = findings

    @property
    def advice(self) -> list[str]:
        return advice_for(self.findings)

    def retitled(self, title: str) -> "Report":
        return Report(replace(self.findings, title=title))

    def to_dict(self) -> dict[str, Any]:
        """The numbers and the advice, ready for `json.dumps`."""
        plain, compared = asdict(self.findings), self.findings.comparison
        return {each.name: plain[each.name] for each in fields(Findings) if each.repr} | {
            "scales": {
                each.method: {name: getattr(each, name).tolist() for name in _SCALE_FIELDS}
                for each in self.findings.scales
            },
            "speedup": compared.host and compared.speedup_over(compared.host.tuned),
            "advice": self.advice,
        }

    def save(self, path: AnyPath) -> None:
        """Write one HTML file that works offline."""
        page = self._html(whole_page=True)
        with replacing(path) as draft:
            draft.write_text(page, "utf-8")

    def __repr__(self) -> str:
        text = StringIO()
        Console(file=text, width=100, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def __rich__(self) -> Group:
        return rendered(self.findings)

    def _repr_html_(self) -> str:
        return self._html(whole_page=False)

    def _html(self, whole_page: bool) -> str:
        from sid_index.report.page import html_of  # Matplotlib is slow to import

        return html_of(self.findings, whole_page)
