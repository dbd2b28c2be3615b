"""The commands that train the shipped weights, make `data/` and run the benchmarks."""
