"""Benchmarks against peers. Run `python3 -m tests.bench --help` from the top of the checkout."""
