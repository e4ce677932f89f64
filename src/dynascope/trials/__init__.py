"""`dynascope try`: runs a program again with each fix that is only a setting, and measures what changed."""
