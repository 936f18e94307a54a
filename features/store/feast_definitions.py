"""Declares adloom's views to `feast apply`, which removes every view that no Python file in the repository declares."""

from pathlib import Path

from feast import Entity, FeatureStore, FeatureView

from ...infra.storage import staged
from .feast_offline import DEFINITION_TAG

FILE = "adloom_views.py"
_CONTENT = f'''"""Written by adloom, so that `feast apply` keeps its views. Your own files can import them."""

from {__name__} import definitions_beside

globals().update(definitions_beside(__file__))
'''


def write_definitions_file(repository: Path) -> None:
    """Write the Python file that declares the views. It reads them from the registry, so it never goes stale."""
    with staged(repository / FILE) as draft:
        draft.write_text(_CONTENT)


def definitions_beside(file: str) -> dict[str, FeatureView | Entity]:
    """Give adloom's views and their entities by name, from the registry of the repository that holds the file."""
    store = FeatureStore(str(Path(file).parent))
    views = {view.name: view for view in store.list_feature_views() if DEFINITION_TAG in view.tags}
    entities = {name: store.get_entity(name) for view in views.values() for name in view.entities}
    return {**views, **entities}
