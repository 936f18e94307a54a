"""Prints how long FuxiCTR's `build_dataset` takes from CSV to encoded files. Starting its Ray is not counted."""

import json
import sys
import time
from pathlib import Path

import ray
from fuxictr.preprocess import FeatureProcessor, build_dataset

folder, scratch = Path(sys.argv[1]), sys.argv[2]
ray.init(address="local", include_dashboard=False, log_to_driver=False, _temp_dir=scratch)
numeric = {"name": [f"n{i}" for i in range(13)], "dtype": "float", "type": "numeric", "normalizer": "MinMaxScaler"}
categorical = {"name": [f"c{i}" for i in range(26)], "dtype": "str", "type": "categorical"}
columns = [numeric | {"active": True, "fill_na": 0}, categorical | {"active": True, "fill_na": ""}]
started = time.perf_counter()
processor = FeatureProcessor(columns, {"name": "click", "dtype": "float"}, "prepared", str(folder))
build_dataset(processor, *(str(folder / f"{name}.csv") for name in ("train", "valid", "test")), min_categr_count=1)
print(json.dumps({"seconds": time.perf_counter() - started}))
