"""The functions that a running program calls. Importing them does not import torch."""
