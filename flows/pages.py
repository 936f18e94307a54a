"""Reports as single HTML files that load nothing: their plots are inside them."""

import base64
import io
from contextlib import AbstractContextManager
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.figure import Figure

from ..infra.storage import staged

_TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True)


def write_page(path: Path, template: str, **values: object) -> None:
    page = _TEMPLATES.get_template(template).render(values)
    with staged(path.resolve()) as draft:
        draft.write_text(page, "utf-8")


def plot_style() -> AbstractContextManager[None]:
    """Draw and save plots inside this block. Users' text in them stays text, and is not read as mathematics."""
    return matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False})


def as_image(figure: Figure) -> str:
    """Give a figure as the source of an `img`."""
    picture = io.BytesIO()
    figure.savefig(picture, format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
