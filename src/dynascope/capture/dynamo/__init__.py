"""Dynamo's frames: their code, breaks and errors."""
