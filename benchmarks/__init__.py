"""Speed and memory targets, measured side by side with peers. See docs/benchmarks.md."""
