"""Telling which of a loader's passes a resumed run goes on with, and which loop gets it."""
