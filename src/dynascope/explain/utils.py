"""vLLM imports this module of depyf's, and puts a function in it that only depyf would call."""
