"""What the demo, the tests and the benchmarks share: PostgreSQL installations and scratch clusters."""
