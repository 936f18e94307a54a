"""The API keys in the environment."""

import os

from ..infra.errors import UsageError

# The environment variables that hold keys, separated by commas.
SCORING = "ADLOOM_API_KEYS"
ADMIN = "ADLOOM_ADMIN_KEYS"

SHORTEST_KEY = 16
NEW_KEY = "python -c 'import secrets; print(secrets.token_urlsafe())'"


def keys_in(variable: str) -> list[str]:
    """List the keys in an environment variable, and refuse any that could be guessed."""
    keys = [key.strip() for key in os.environ.get(variable, "").split(",") if key.strip()]
    if any(len(key) < SHORTEST_KEY or not key.isascii() for key in keys):
        raise UsageError(f"A key in {variable} needs {SHORTEST_KEY} or more ASCII characters. Make one: {NEW_KEY}")
    return keys
