"""A watermark is a carrier (how to push a token) times a placement (where, and how hard)."""
