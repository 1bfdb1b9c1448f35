"""A hook for MkDocs, which adds a page of the API reference for each public module."""

import importlib
import inspect

from mkdocs.structure.files import File

MODULES = """
    nn nn.functional nn.init nn.utils nn.utils.parametrize nn.utils.parametrizations nn.utils.prune
    nn.utils.rnn nn.attention nn.parallel optim optim.lr_scheduler optim.swa_utils optim.functional
    utils.data utils.checkpoint utils.flop_counter utils.tensorboard io serialization hub amp
    autograd autograd.forward_ad autograd.functional autograd.graph func linalg fft signal.windows
    special masked sparse random distributions compiler profiler accelerator cpu cuda backends.cuda
    backends.cudnn distributed onnx export npu library overrides testing extension dispatch plan
    plan.passes
"""
PAGES = ["ctorch", "ctorch.Tensor", *(f"ctorch.{name}" for name in MODULES.split())]


def page(path):
    if path == "ctorch.Tensor":
        return f"::: {path}\n    options: {{inherited_members: true}}"
    module = importlib.import_module(path)
    names = [
        name
        for name in module.__all__
        if not inspect.ismodule(getattr(module, name)) and name != "Tensor"
    ]
    return f"::: {path}\n    options: {{members: {sorted(names, key=str.lower)}}}"


def on_config(config):
    config.nav.insert(3, {"API": [{path: f"api/{path}.md"} for path in PAGES]})


def on_files(files, config):
    for path in PAGES:
        files.append(File.generated(config, f"api/{path}.md", content=page(path)))
