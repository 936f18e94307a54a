"""Fits each multi-label peer with its defaults on `train.npz`, and saves its scores for the rows of `test.npz`."""

import json
import sys
from pathlib import Path

import numpy as np
import omikuji
from napkinxc.models import PLT
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier

folder = Path(sys.argv[1])
train, truth, test = (sparse.load_npz(folder / f"{name}.npz") for name in ("train", "labels", "test"))
labels = truth.shape[1]


def pairs(row: sparse.csr_matrix) -> list[tuple[int, float]]:
    return list(zip(row.indices.tolist(), row.data.tolist(), strict=True))


def dense(ranked: list[list[tuple[int, float]]]) -> np.ndarray:
    scores = np.zeros((len(ranked), labels))
    for row, found in enumerate(ranked):
        for label, score in found:
            scores[row, label] = score
    return scores


def parabel() -> np.ndarray:
    lines = [f"{train.shape[0]} {train.shape[1]} {labels}"]
    for x, y in zip(train, truth, strict=True):
        lines.append(",".join(map(str, y.indices)) + "".join(f" {index}:{value}" for index, value in pairs(x)))
    (folder / "train.xc").write_text("\n".join(lines) + "\n")
    model = omikuji.Model.train_on_data(str(folder / "train.xc"), omikuji.Model.default_hyper_param())
    return dense([model.predict(pairs(row), beam_size=labels, top_k=labels) for row in test])


def napkin() -> np.ndarray:
    model = PLT(str(folder / "plt"))
    model.fit(train, [row.indices.tolist() for row in truth])
    return dense(model.predict_proba(test, top_k=labels))


peers = {
    "omikuji (Parabel)": parabel,
    "napkinXC": napkin,
    "scikit-learn LR": lambda: (
        OneVsRestClassifier(LogisticRegression(max_iter=1000)).fit(train, truth.toarray()).predict_proba(test)
    ),
    "scikit-learn MLP": lambda: (
        MLPClassifier((256,), max_iter=30, random_state=0).fit(train, truth.toarray()).predict_proba(test)
    ),
}
for index, fit in enumerate(peers.values()):
    np.save(folder / f"{index}.npy", fit())
print(json.dumps(list(peers)))
