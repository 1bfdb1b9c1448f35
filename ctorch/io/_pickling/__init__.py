"""The pickles inside files: how they name classes, and what they may do."""
