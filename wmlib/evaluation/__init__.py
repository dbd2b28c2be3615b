"""Attacks and measurements."""
