"""Next-day AUC of three peers. Each night, each is trained on the last days' raw ids, and scores the day that follows.

Usage: next_day.py ROWS.parquet NIGHTS WINDOW_DAYS NUMERIC CATEGORICAL. The last two are lists with commas.
"""

import json
import sys
from datetime import timedelta

import numpy as np
import polars as pl
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier, early_stopping
from sklearn.metrics import roc_auc_score
from vowpalwabbit import Workspace

NIGHTS, WINDOW = int(sys.argv[2]), timedelta(days=int(sys.argv[3]))
NUMERIC, CATEGORICAL = ([name for name in names.split(",") if name] for names in sys.argv[4:6])
DAY = timedelta(days=1)


def vowpal_wabbit(past: pl.DataFrame, coming: pl.DataFrame) -> np.ndarray:
    """One pass in the order of time, with all pairs."""

    def lines(rows: pl.DataFrame) -> pl.Series:
        fields = [pl.format(f"{name}={{}}", pl.col(name).str.replace_all(" ", "_")) for name in CATEGORICAL]
        fields += [pl.format(f"{name}:{{}}", name) for name in NUMERIC]
        spaces = [pl.lit(f"|{chr(ord('a') + index)} ") + field for index, field in enumerate(fields)]
        return rows.select(pl.concat_str(2 * pl.col("y") - 1, *spaces, separator=" ")).to_series()

    learner = Workspace("--loss_function logistic -q :: -b 22 --quiet")
    for line in lines(past):
        learner.learn(line)
    return np.array([learner.predict(line) for line in lines(coming)])


def catboost(past: pl.DataFrame, coming: pl.DataFrame) -> np.ndarray:
    model = CatBoostClassifier(iterations=300, cat_features=CATEGORICAL, verbose=False, allow_writing_files=False)
    model.fit(past[NUMERIC + CATEGORICAL].to_pandas(), past["y"].to_numpy())
    return model.predict_proba(coming[NUMERIC + CATEGORICAL].to_pandas())[:, 1]


def lightgbm_on_history(past: pl.DataFrame, coming: pl.DataFrame) -> np.ndarray:
    """Stops early on the newest tenth, and is then fitted again on every row."""
    ids = [name for name in CATEGORICAL if past[name].n_unique() > 100]
    keys = [[name] for name in ids] + [CATEGORICAL[:2]]
    small = [name for name in CATEGORICAL if name not in ids]
    rows = pl.concat([past, coming]).with_columns(pl.col(small).rank("dense"))
    days = [with_history(day, past, keys) for day in rows.partition_by("midnight", maintain_order=True)]
    inputs = pl.concat(days).select(*small, *NUMERIC, pl.col("^history.*$")).to_numpy().astype(float)
    labels, count = past["y"].to_numpy(), len(past)
    cut = count * 9 // 10
    options = {"learning_rate": 0.05, "num_leaves": 15, "min_child_samples": 50, "verbose": -1}
    search = LGBMClassifier(n_estimators=1000, **options)
    stop = early_stopping(30, verbose=False)
    search.fit(inputs[:cut], labels[:cut], eval_X=inputs[cut:count], eval_y=labels[cut:], callbacks=[stop])
    model = LGBMClassifier(n_estimators=search.best_iteration_, **options).fit(inputs[:count], labels)
    return model.predict_proba(inputs[count:])[:, 1]


def with_history(day: pl.DataFrame, past: pl.DataFrame, keys: list[list[str]]) -> pl.DataFrame:
    """Add each key's age, and its rows and smoothed rate over three spans, as they stood at the day's midnight."""
    midnight = day["midnight"][0]
    known = past.filter(pl.col("at") < midnight)
    overall = known["y"].mean() or 0.0
    for number, key in enumerate(keys):
        figures = {"age": (midnight - pl.col("at").min()).dt.total_seconds() / 86_400}
        for span in (DAY, 3 * DAY, WINDOW):
            labels = pl.col("y").filter(pl.col("at") >= midnight - span)
            figures[f"rows_{span.days}"] = labels.len()
            figures[f"rate_{span.days}"] = (labels.sum() + 5 * overall) / (labels.len() + 5)
        history = known.group_by(key).agg(**{f"history_{number}_{name}": value for name, value in figures.items()})
        day = day.join(history, on=key, how="left", maintain_order="left")
    return day


PEERS = {"Vowpal Wabbit": vowpal_wabbit, "CatBoost": catboost, "LightGBM on history": lightgbm_on_history}
feed = pl.read_parquet(sys.argv[1]).with_columns(midnight=pl.col("at").dt.truncate("1d"))
aucs: dict[str, dict[str, float]] = {name: {} for name in PEERS}
for nights_back in range(NIGHTS):
    night = feed["midnight"].max() - nights_back * DAY
    past_rows = feed.filter(pl.col("at").is_between(night - WINDOW, night, closed="left"))
    coming_rows = feed.filter(midnight=night)
    if coming_rows["y"].n_unique() == 2:
        for peer, scores in PEERS.items():
            aucs[peer][f"{night:%F}"] = roc_auc_score(coming_rows["y"], scores(past_rows, coming_rows))
print(json.dumps(aucs))
