"""Makes a recording and its files out of events, whether they come from hooks or a log. It needs no torch."""
