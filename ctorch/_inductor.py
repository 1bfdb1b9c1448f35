"""Names that scripts use in `torch._inductor`. They are listed in `_standin/names.py`."""

import sys

from ctorch._standin.serving import add_library_names

add_library_names(sys.modules[__name__])
