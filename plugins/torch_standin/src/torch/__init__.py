"""This is not PyTorch. Importing it makes ctorch stand in for PyTorch in this process."""

from ctorch._standin.importing import install

install()
