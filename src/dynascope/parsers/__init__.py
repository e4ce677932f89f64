"""Parsers of torch's text, for live capture and logs alike. Nothing here imports torch."""
