"""Ops that read and write at positions which a tensor gives."""
