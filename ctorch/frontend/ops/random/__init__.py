"""Generators, explicit keys, and the ops that draw from them."""
