"""Text as strings, before any tokenizer: its canonical form, its passages, and how it was reformatted."""

lazy from wmlib.text.splitting import passages, sentences, words

__all__ = ["passages", "sentences", "words"]
