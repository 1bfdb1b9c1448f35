"""Convolution by several methods, of which `choose` picks one for each call."""
