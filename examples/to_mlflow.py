"""Copies a run's settings and curves into MLflow, which MLFLOW_TRACKING_URI names.

python examples/to_mlflow.py runs/books
"""

import json
import sys
import time
from pathlib import Path

import mlflow
from mlflow.entities import Metric


def main(folder: Path) -> None:
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    metrics = [
        Metric(f"{row['split']}/{name}", value, int(1000 * time.time()), row["step"])
        for row in rows
        for name, value in row.items()
        if name not in ("step", "split") and value is not None
    ]
    with mlflow.start_run(run_name=folder.name) as run:
        mlflow.log_params(json.loads((folder / "run.json").read_text())["config"])
        mlflow.MlflowClient().log_batch(run.info.run_id, metrics)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
