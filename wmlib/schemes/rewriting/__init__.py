"""Schemes that mark a text which already exists, by rewording it."""
