"""Batches of tensors: trees of them, their rows, spaces, info, and moving them. Internal."""
