"""The fused ops that layers and losses are made of."""
