"""Whole watermarking schemes. Each marks with `generate` and tests with `detect`."""
