"""Checking tensors, and checking devices."""
