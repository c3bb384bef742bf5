"""Speed and memory beside the peers. Run with scripts/benchmark."""
