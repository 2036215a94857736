"""A report as HTML that needs no script, no font and no network."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from sid_index.report import charts, wording
from sid_index.report.advice import advice_for
from sid_index.report.records import Findings

_templates = Environment(
    loader=PackageLoader("sid_index.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "shown": wording.shown,
    "grouped": "{:,.0f}".format,
    "base64": lambda data: b64encode(data).decode(),
}


def html_of(found: Findings, whole_page: bool) -> str:
    """A whole page, or one element whose styles reach nothing outside it."""
    compared = found.comparison
    return _templates.get_template("page.html" if whole_page else "report.html").render(
        found=found,
        compared=compared,
        wording=wording,
        advice=advice_for(found),
        dimension_charts=charts.dimension_charts(found),
        search_charts=charts.search_charts(compared),
    )
