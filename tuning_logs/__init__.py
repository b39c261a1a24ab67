"""The best records that come with the package, a `*.best.jsonl` file for each device."""
