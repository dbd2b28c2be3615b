"""Prompts for a model to continue, and human text to compare its output with."""

lazy from wmlib.corpora.records import read_records, read_text
lazy from wmlib.corpora.sources import Corpus, articles, load_corpus, python_docs

__all__ = ["Corpus", "articles", "load_corpus", "python_docs", "read_records", "read_text"]
