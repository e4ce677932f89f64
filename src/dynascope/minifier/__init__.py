"""Cuts a graph on which the compiler crashed down to the few operators that still crash it. Needs torch."""
