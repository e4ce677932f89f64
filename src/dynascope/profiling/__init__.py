"""Times a dump's graphs and kernels."""
