"""Runs programs that capture into sys.argv[1]. Given "-" for that folder, it runs them with no capture."""

import contextlib
import runpy
import sys

import dynascope

_, folder, *programs = sys.argv
if folder == "-":
    dynascope.prepare_debug = lambda _: contextlib.nullcontext()
for program in programs:
    sys.argv = [program, folder]
    runpy.run_path(program, run_name="__main__")
