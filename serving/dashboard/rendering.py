"""Turns a page's values into HTML. Everything is escaped, and the browser is told to load nothing from elsewhere."""

import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse

from ...features.validation.checks import amount, bounds
from ...infra.formatting import ago, figure

# Plotly writes its own style rules, so styles may be inline. Scripts may not.
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}


def render(template: str, values: dict[str, Any], status: int = 200) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(f"{template}.html").render(values, page=template), status, _HEADERS)


def _with_code(message: str) -> Markup:
    """Messages put commands in backticks."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(message))))


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True, trim_blocks=True
)
_templates.filters |= {
    "ago": ago,
    "figure": figure,
    "amount": amount,
    "with_code": _with_code,
    "count": "{:,.0f}".format,
    "percent": "{:.1%}".format,
    "words": lambda name: name.replace("_", " ").capitalize(),
}
_templates.globals |= {"bounds": bounds, "release": version("adloom")}
