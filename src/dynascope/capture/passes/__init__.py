"""Inductor's graph passes, one by one: for the dump, and for the numerics checks."""
