"""Reproduces the AutoDis paper's or the MLFM poster's studies, as one HTML report.

DATA is the name of a public data set, or the folder of any project, such as one on the full Criteo file.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import numpy as np
import safetensors.numpy
import torch
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.manifold import TSNE

from adloom.features.encoding.encoder import Encoder
from adloom.features.encoding.frames import labels_of, rows_of
from adloom.features.rows import Ragged, Rows
from adloom.features.sources.columns import LABEL
from adloom.features.sources.snapshot import scan_snapshot
from adloom.flows.compare.report import Study, describe_study, write_report
from adloom.flows.compare.trials import Variant, prepared, run_variant
from adloom.flows.project.file import load_project
from adloom.flows.steps.train import fit
from adloom.trainers.metrics.scored import Scored
from adloom.trainers.metrics.segments import label_aucs, segment_metrics
from adloom.trainers.settings import Aggregation, Backbone, NumericEmbedding, SegmentForm

from .accuracy import CLICKS, SEGMENTS, prepare
from .harness import peer, scratch

Variants = dict[str, list[str]]  # a name, and its `--set` values. The first is what the others are tested against.


def click_studies(numeric: tuple[str, ...]) -> dict[str, tuple[str, Variants]]:
    def each(key: str, values: tuple, *fixed: str) -> Variants:
        return {str(value): [*fixed, f"model.{key}={value}"] for value in values}

    def backbone(name: str) -> tuple[str, Variants]:
        return f"{name}, without and with AutoDis", each(
            "numeric_embedding", ("norm", "autodis"), f"model.backbone={name}"
        )

    printed = "model.numeric_embedding=autodis_paper"
    return {
        "embeddings": ("Numeric embeddings", each("numeric_embedding", get_args(NumericEmbedding))),
        **{name: backbone(name) for name in get_args(Backbone)},
        "aggregation": ("Aggregation", each("aggregation", get_args(Aggregation), "model.buckets=20")),
        "temperature": (
            "Temperature, in the printed form",
            each("temperature", (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1), printed),
        ),
        "buckets": ("Meta-embeddings per field (H)", each("buckets", (5, 10, 20, 40, 128))),
        "fields": (
            "Adding one numeric field at a time",
            {f"+ {numeric[n - 1]}": [f"numeric={list(numeric[:n])}"] for n in range(1, len(numeric) + 1)},
        ),
    }


def embedding_figures(project: Path, name: str) -> Iterator[Figure]:
    """Draw the paper's figures 5 and 6, for the numeric field with the most distinct values."""
    maps, profiles = Figure((9, 4), layout="constrained"), Figure((9, 3), layout="constrained")
    for axes, kind in zip(maps.subplots(1, 2), ("autodis", "edd"), strict=True):
        with prepared(project, name, [f"model.numeric_embedding={kind}"]) as (scratch, parts, dataset):
            bundle, frame = fit(scratch, dataset), scan_snapshot(parts.training).head(20_000).collect()
        field = int(np.argmax([frame[column].n_unique() for column in bundle.fields.numeric]))
        column = bundle.fields.numeric[field]
        frame = frame.drop_nulls(column).unique(column).sort(column)
        x = torch.as_tensor(
            bundle.encoder.encode(rows_of(frame.gather_every(len(frame) // 250 + 1), bundle.fields)).numeric
        )
        vectors = bundle.network.numeric(x)[:, field].numpy()
        points = TSNE(perplexity=min(30, len(x) - 1), init="random", random_state=0).fit_transform(vectors)
        axes.scatter(*points.T, c=np.arange(len(x)), s=12)
        axes.set(title=f"{kind}: t-SNE of {column}, coloured by rank", xticks=[], yticks=[])
        if kind == "autodis":
            weights, plot = bundle.network.numeric.embedding.weights(x.nan_to_num())[field].numpy(), profiles.subplots()
            for row in (0, 1, len(x) // 2, len(x) - 1):
                plot.plot(weights[:, row], label=f"value of rank {row + 1}")
            plot.set(title=f"Softmax over the meta-embeddings of {column}", xlabel="meta-embedding")
            plot.legend()
    yield from (maps, profiles)


def segment_peers(project: Path, name: str) -> Iterator[Variant]:
    """Each peer gets the rows that MLFM learns from: numbers as they are, and keys one-hot."""
    with prepared(project, name, []) as (_, parts, dataset), tempfile.TemporaryDirectory() as folder:
        encoder = Encoder(
            fields=dataset.job.shape.fields, **safetensors.numpy.load_file(dataset.bundle_files / "encoder.safetensors")
        )
        fields = dataset.recipe.fields
        train = scan_snapshot(parts.training).collect().vstack(scan_snapshot(parts.validation).collect())
        test = scan_snapshot(parts.holdout).collect()

        def csr(ragged: Ragged, width: int) -> sparse.csr_matrix:
            return sparse.csr_matrix((ragged.weights, ragged.values, ragged.offsets), (len(ragged.offsets) - 1, width))

        def matrix(rows: Rows) -> sparse.csr_matrix:
            encoded, ids = encoder.encode(rows), int(encoder.starts[-1])
            single = encoded.categorical
            keyed = Ragged.of_lengths([single.shape[1]] * len(rows), single.ravel(), np.ones(single.size, np.float32))
            one_hot = sum(csr(ragged, ids) for ragged in (keyed, *encoded.lists))
            return sparse.hstack([sparse.csr_matrix(np.nan_to_num(rows.numeric)), one_hot], "csr", np.float32)

        sparse.save_npz(f"{folder}/train", matrix(rows_of(train, fields)))
        sparse.save_npz(f"{folder}/test", matrix(rows_of(test, fields)))
        sparse.save_npz(f"{folder}/labels", csr(labels_of(train[LABEL], dataset.labels), len(dataset.labels)))
        for index, title in enumerate(peer("segment_peers.py", folder)):
            batch = np.load(f"{folder}/{index}.npy"), labels_of(test[LABEL], dataset.labels)
            scored = Scored.collect(dataset.labels, len(test), [batch])
            yield Variant(title, [segment_metrics(scored, label_aucs(scored)) | {"logloss": None}], [])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--model", help="of a project that has several")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument(
        "--only", nargs="*", help="embeddings, a backbone, aggregation, temperature, buckets, fields, figures"
    )
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="in every variant")
    parser.add_argument("--output", type=Path, default=Path("studies.html"))
    arguments = parser.parse_args()
    with scratch() as project:
        if arguments.data in (*CLICKS, *SEGMENTS):
            prepare(arguments.data, project)
        else:
            project = Path(arguments.data)
        loaded = load_project(project)
        name = loaded.model_names(arguments.model)[0]
        model = loaded.settings.models[name]
        is_click_model = model.task == "click"

        def is_wanted(key: str) -> bool:
            return not arguments.only or key in arguments.only

        forms = {form: [f"model.backbone={form}"] for form in get_args(SegmentForm)}
        planned = click_studies(model.numeric) if is_click_model else {"forms": ("MLFM and its peers", forms)}
        studies = []
        for key, (title, variants) in planned.items():
            if not is_wanted(key):
                continue
            results = [
                run_variant(project, name, label, [*arguments.set, *settings], arguments.seeds, "holdout")
                for label, settings in variants.items()
            ]
            if not is_click_model:
                results += segment_peers(project, name)
            studies.append(Study(title, results))
            print(describe_study(studies[-1]), "\n", flush=True)
        figures = []
        if is_click_model and model.numeric and is_wanted("figures"):
            figures = list(embedding_figures(project, name))
    write_report(arguments.output, f"Studies on {arguments.data}", "holdout", studies, figures)
    print(f"Wrote {arguments.output}.")


if __name__ == "__main__":
    main()
