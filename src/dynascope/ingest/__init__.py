"""Reads TORCH_TRACE logs as the events that live capture gives too. Nothing here imports torch."""
