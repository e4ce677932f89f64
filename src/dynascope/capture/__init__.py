"""Watches torch.compile in a running program, and tells the builder what it sees."""
