"""Benchmarks that compare the product with stock PostgreSQL, side by side in one run."""
