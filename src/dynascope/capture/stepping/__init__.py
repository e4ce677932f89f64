"""Points running code at a dump's files, and keeps that from showing in warnings."""
