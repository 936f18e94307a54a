"""Serving as the tools' tutorials have it: Ray Serve with a FastAPI ingress, stock Feast, and eager PyTorch.

It uses the network and the encoder of the project's champion, so it runs in adloom's environment.
"""

import sys
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import torch
from fastapi import FastAPI
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, ValueType
from feast.types import Float64, String
from pydantic import BaseModel
from ray import serve

from adloom.features.encoding.hashing import hash_keys
from adloom.features.rows import Rows
from adloom.infra.ray_internals import keep_serve_on_loopback
from adloom.infra.ray_node import start_node
from adloom.serving import load_model
from adloom.trainers.models.inputs import Inputs

app = FastAPI()


class Body(BaseModel):
    context: dict
    rows: list[dict]


def materialize(project: Path, repository: Path) -> None:
    repository.mkdir()
    settings = "project: stock\nprovider: local\nregistry: registry.db\nonline_store: {type: sqlite, path: online.db}\n"
    (repository / "feature_store.yaml").write_text(settings)
    objects, start = [], datetime(2026, 1, 1, tzinfo=UTC)
    for name, view in load_model("ctr", project=project).bundle.manifest.recipe.views.items():
        (key,), path = view.entity, repository / f"{name}.parquet"
        time = pl.col(view.timestamp.column) if view.timestamp else pl.lit(start)
        rows = pl.read_parquet(project / view.source.path)
        rows.select(
            pl.col(view.numeric).cast(pl.Float64), pl.col(key, *view.categorical).cast(pl.String), time=time
        ).write_parquet(path)
        entity = Entity(name=key, join_keys=[key], value_type=ValueType.STRING)
        schema = [Field(name=n, dtype=Float64 if n in view.numeric else String) for n in (key, *view.names)]
        source = FileSource(path=str(path), timestamp_field="time")
        objects += [entity, FeatureView(name=name, entities=[entity], schema=schema, source=source)]
    store = FeatureStore(str(repository))
    store.apply(objects)
    store.materialize(start - timedelta(days=1), datetime.now(UTC))


@serve.ingress(app)
class Recipe:
    def __init__(self, project: Path, repository: Path) -> None:
        self.bundle, self.store = load_model("ctr", project=project).bundle, FeatureStore(str(repository))
        self.network = self.bundle.task.network(self.bundle.manifest.shape).eval()
        self.network.load_state_dict(self.bundle.network.state_dict())
        views = self.bundle.manifest.recipe.views
        self.references = [f"{name}:{feature}" for name, view in views.items() for feature in view.names]

    @app.post("/v1/models/ctr/predict")
    async def predict(self, body: Body) -> dict:
        rows, fields = [body.context | row for row in body.rows], self.bundle.fields
        entities = [{"user_id": str(row["user_id"]), "ad_id": row["ad_id"]} for row in rows]
        found = self.store.get_online_features(self.references, entities).to_dict()
        columns = {name: found[name] if name in found else [row[name] for row in rows] for name in fields.names}
        numeric = np.array([columns[name] for name in fields.numeric], np.float64).T
        keys = np.array([hash_keys(columns[name]) for name in fields.categorical]).T
        with torch.inference_mode():
            logits = self.network(*Inputs.of(self.bundle.encode(Rows(numeric, keys))))
        return {"scores": logits.sigmoid()[:, 0].tolist()}


if __name__ == "__main__":
    kind, project, scratch, port = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4])
    if not (project / "stock").exists():
        materialize(project, project / "stock")
    start_node(scratch, keep_serve_on_loopback)
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    tuned = {"max_ongoing_requests": 64, "logging_config": {"enable_access_log": False}} if kind == "tuned" else {}
    serve.run(serve.deployment(Recipe, **tuned).bind(project, project / "stock"))
    threading.Event().wait()
