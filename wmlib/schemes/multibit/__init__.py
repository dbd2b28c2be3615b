"""Schemes that carry a message: by enumeration, by bit assignment, and by a trellis code."""
