"""The answer to `GET /v1/models/MODEL`: what a client must send, and what the champion is."""

from typing import Any

from ..replica.scorer import Scorer


def describe(scorer: Scorer) -> dict[str, Any]:
    """Describe a loaded version."""
    recipe = scorer.bundle.manifest.recipe
    required = set(recipe.required)
    derivation = recipe.input_derivation
    description = {
        "model": scorer.version.model,
        "version": scorer.version.number,
        "task": scorer.task.name,
        "created_at": scorer.version.created_at,
        "inputs": {name: {"kind": kind, "required": name in required} for name, kind in recipe.kinds.items()},
        "derived": {name: formula.sql for name, formula in derivation.formulas.items()},
        "renamed": derivation.rename,
        "features": {name: view.names for name, view in recipe.views.items()},
        "metrics": scorer.version.metrics,
    }
    if scorer.task.has_named_labels:
        description["segments"] = scorer.labels
    return description
