"""What a debugger needs in order to stop in a dump's files."""
