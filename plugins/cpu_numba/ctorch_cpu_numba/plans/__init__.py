"""Compiling plans: fused loops and recorded launches, replayed natively on one workspace."""
