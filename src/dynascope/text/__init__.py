"""Wording, names and terminal output."""
