"""Pytrees: values held in nested containers, such as the arguments and results of a model.

`registered` opens the containers that PyTorch's `torch.utils._pytree` does. `containers` also
opens any mapping, any subclass of list or tuple, and dataclasses, so ctorch itself uses that one.
"""

from ctorch.frontend.core.pytree.nodes import any_node_type, is_record, registered_node_type
from ctorch.frontend.core.pytree.spec import TreeSpec
from ctorch.frontend.core.pytree.walker import Walker

__all__ = ["TreeSpec", "containers", "is_record", "registered"]

registered = Walker(registered_node_type)
containers = Walker(any_node_type)
