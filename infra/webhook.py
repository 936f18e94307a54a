"""Posts alerts to the webhook that ADLOOM_WEBHOOK_URL names, in the form that Slack takes."""

import html

import httpx

from .errors import Unreachable

MOST_CHARACTERS = 3000


def post_alert(url: str, project: str, subject: str, kind: str, message: str) -> None:
    """Post one alert, or raise `Unreachable`. Its `subject` is a model, a view or the project."""
    text = f"[{project}] {subject}, {kind.replace('_', ' ')}: {message}"[:MOST_CHARACTERS]
    # Escaped, a value such as "<!channel>" in the data stays text.
    body = {"text": html.escape(text, quote=False), "mrkdwn": False}
    try:
        status = httpx.post(url, json=body, timeout=5).status_code
    except (httpx.HTTPError, httpx.InvalidURL) as error:  # its message may hold the URL, which is a secret
        raise Unreachable(f"The webhook failed ({type(error).__name__}). Check ADLOOM_WEBHOOK_URL.") from None
    if not httpx.codes.is_success(status):
        raise Unreachable(f"The webhook answered {status}. Check ADLOOM_WEBHOOK_URL.")
