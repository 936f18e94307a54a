"""Each module is one benchmark: run it from the checkout as `python -m benchmarks.NAME`."""
