import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics as sk

from adloom.features.rows import Ragged
from adloom.trainers.metrics import scored as scored_module
from adloom.trainers.metrics.auc import auc, group_auc
from adloom.trainers.metrics.click import click_metrics
from adloom.trainers.metrics.probability import log_losses, sigmoid
from adloom.trainers.metrics.scored import Scored
from adloom.trainers.metrics.segments import best_thresholds, label_aucs, segment_metrics, top_labels

rows = st.lists(st.tuples(st.integers(-3, 3), st.booleans(), st.integers(0, 3)), min_size=2, max_size=40)


def scored(logits, truth):
    labels = Ragged.of_lengths(truth.sum(1), np.nonzero(truth)[1], np.ones(truth.sum()))
    halves = [(logits[part], labels[part]) for part in (slice(0, 7), slice(7, None))]
    return Scored.collect([str(i) for i in range(truth.shape[1])], len(truth), halves)


def sample(labels):
    random = np.random.default_rng(0)
    logits = random.normal(-1, 1.5, (400, labels)).astype(np.float32)
    return logits, random.random(logits.shape) < expit(logits)


@given(rows)
def test_auc_matches_scikit_learn_with_ties(drawn):
    scores, truth, _ = map(np.array, zip(*drawn, strict=True))
    assume(0 < truth.sum() < len(truth))
    assert auc(scores, truth) == pytest.approx(sk.roc_auc_score(truth, scores))


def test_auc_is_undefined_with_one_class_or_with_nan():
    assert auc(np.array([0.1, 0.2]), np.array([True, True])) is None
    assert auc(np.array([np.nan, 0.2]), np.array([True, False])) is None


@given(rows)
def test_auc_per_group_is_the_mean_of_each_groups_auc_weighted_by_rows(drawn):
    scores, truth, groups = map(np.array, zip(*drawn, strict=True))
    masks = [groups == g for g in set(groups) if len(set(truth[groups == g])) == 2]
    areas = [sk.roc_auc_score(truth[mask], scores[mask]) for mask in masks]
    expected = pytest.approx(np.average(areas, weights=[mask.sum() for mask in masks])) if masks else None
    assert group_auc(scores, truth, groups) == expected


def test_click_metrics_match_scikit_learn():
    (logits, truth), weights = sample(1), np.arange(400) % 3
    found = click_metrics(scored(logits, truth), None, weights)
    y, p = truth[:, 0], expit(logits[:, 0].astype(float))
    loss, base = (sk.log_loss(y, q, sample_weight=weights) for q in (p, np.full(400, np.average(y, weights=weights))))
    assert found["logloss"] == pytest.approx(loss)
    assert found["normalized_entropy"] == pytest.approx(loss / base)
    assert found["calibration"] == pytest.approx(p @ weights / (y @ weights), rel=1e-5)


@pytest.mark.parametrize("on_disk", [False, True])
def test_segment_metrics_match_scikit_learn_and_leave_out_labels_without_positives(monkeypatch, on_disk):
    if on_disk:
        monkeypatch.setattr(scored_module, "IN_MEMORY_VALUES", 10)
    logits, truth = sample(8)
    truth[:, 7] = truth[:5] = False
    scores = scored(logits, truth)
    assert isinstance(scores.matrix, np.memmap) == on_disk
    found = segment_metrics(scores, label_aucs(scores))
    assert found["macro_auc"] == pytest.approx(sk.roc_auc_score(truth[:, :7], logits[:, :7], average="macro"))
    assert found["stratified_auc"] == pytest.approx(sk.roc_auc_score(truth[:, :7], logits[:, :7], average="weighted"))
    assert (found["labels"], found["labels_left_out"]) == (7, 1)
    for k in (1, 3, 5):
        assert found[f"ndcg_at_{k}"] == pytest.approx(sk.ndcg_score(truth, logits, k=k))
        hits = [truth[row, np.argsort(-logits[row])[:k]].mean() for row in range(400)]
        assert found[f"precision_at_{k}"] == pytest.approx(np.mean(hits))


def test_each_threshold_gives_its_label_the_best_f1():
    logits, truth = sample(3)
    for label, threshold in enumerate(best_thresholds(scored(logits, truth))):
        precision, recall, _ = sk.precision_recall_curve(truth[:, label], logits[:, label])
        best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-12))
        assert sk.f1_score(truth[:, label], expit(logits[:, label]) >= threshold - 1e-6) == pytest.approx(best)


@pytest.mark.parametrize("k", [1, 7, 64, 65, 500])
def test_the_top_labels_are_those_of_a_stable_sort(k):
    scores = np.random.default_rng(k).integers(40, size=(30, 100)).astype(np.float32)
    assert top_labels(scores, k).tolist() == [sorted(range(100), key=lambda i: -row[i])[:k] for row in scores]
    scores[:, ::2] = np.nan
    assert all(len(set(row)) == min(k, 100) and max(row) < 100 for row in top_labels(scores, k))


def test_probabilities_and_losses_hold_at_any_logit_without_a_warning():
    logits = np.array([-np.inf, -1e4, -80, -3, 0, 3, 80, 1e4, np.inf], np.float32)
    with np.errstate(over="raise", invalid="raise"):
        assert sigmoid(logits) == pytest.approx(expit(logits), rel=1e-5, abs=1e-37)
        assert log_losses(logits, logits > 99) == pytest.approx(np.logaddexp(0, np.where(logits > 99, -logits, logits)))
