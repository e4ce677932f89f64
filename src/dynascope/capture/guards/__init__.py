"""Cache entries' guards, and why they reject a call."""
