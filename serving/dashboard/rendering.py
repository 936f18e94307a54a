"""Turns a page's values into HTML. Everything is escaped, and the browser is told to load nothing from elsewhere."""

import re
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse

from ...features.validation.checks import amount, bounds
from ...infra.formatting import ago, figure
from ..monitoring.freshness import describe_age
from .charts import Chart

# Plotly writes its own style rules, so styles may be inline. Scripts may not.
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}


def render(template: str, values: dict[str, Any], status: int = 200) -> HTMLResponse:
    html = _templates.get_template(f"{template}.html").render(values, page=template)
    return HTMLResponse(html, status, _HEADERS)


def _with_code(message: str) -> Markup:
    """Escape a message, and set what it has in backticks as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(message))))


def _as_title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _chart_data(chart: Chart) -> dict[str, Any]:
    return asdict(replace(chart, series=chart.drawn_series))


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "ago": ago,
    "age": describe_age,
    "figure": figure,
    "amount": amount,
    "with_code": _with_code,
    "count": "{:,.0f}".format,
    "percent": "{:.1%}".format,
    "as_title": _as_title,
    "chart_data": _chart_data,
}
_templates.globals |= {"bounds": bounds, "release": version("adloom")}
