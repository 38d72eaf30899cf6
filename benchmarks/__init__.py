"""Timings and accuracy, measured through the interfaces that users call. See docs/benchmarks.md."""
