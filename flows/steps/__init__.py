"""The steps of a run. Each is a plain function between small records, which runs with or without Prefect."""
