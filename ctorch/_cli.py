"""The `ctorch` command: what is installed, which kernel serves an op, whether a device works.

It also runs programs that were written for PyTorch.
"""

from __future__ import annotations

import argparse
import difflib
import os
import shlex
import signal
import subprocess
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import ctorch
from ctorch._standin import pass_to_children
from ctorch.dispatch import API_VERSION, OPS, DeviceUnavailableError, Op, registry
from ctorch.dispatch.dtypes import KNOWN_DTYPES, dtype_named
from ctorch.dispatch.loader import installed_plugins
from ctorch.frontend.core.defaults import HOST


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="ctorch", description=__doc__.partition(": ")[2])
    parser.add_argument("--version", action="version", version=f"ctorch {ctorch.__version__}")
    parser.set_defaults(run=_devices)
    commands = parser.add_subparsers(title="commands")
    commands.add_parser("devices", help="list the devices and their plugins (the default)")

    kernels = commands.add_parser("kernels", help="show what serves each op, in the order tried")
    kernels.add_argument("ops", nargs="*", metavar="OP", help="default: all")
    kernels.add_argument("--device", default=HOST.type)
    kernels.set_defaults(run=_kernels)

    test = commands.add_parser("test", help="test a device against the reference")
    test.add_argument("device")
    test.set_defaults(run=_test)

    new = commands.add_parser("new-device", help="write a working device package to start from")
    new.add_argument("name", help="the device type, as in device='NAME'")
    new.add_argument("directory", nargs="?", default=".", type=Path, help="where its folder goes")
    new.add_argument("--source", action="store_true", help="start from a device that compiles C")
    new.set_defaults(run=_new_device)

    build = commands.add_parser("build-c", help="build the C library and print the compiler flags")
    build.add_argument("directory", nargs="?", default="build", type=Path, help="default: build")
    only = build.add_mutually_exclusive_group()
    only.add_argument("--cflags", action="store_true", help="print only the flags for compiling")
    only.add_argument("--libs", action="store_true", help="print only the flags for linking")
    build.set_defaults(run=_build_c)

    run = commands.add_parser(
        "run",
        help="run a program with ctorch standing in for PyTorch",
        usage="ctorch run (SCRIPT | -m MODULE) [ARGUMENT ...]",
        description="Run Python with these arguments, so that `import torch` gives ctorch.",
    )
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments[:1] == ["run"] and arguments[1:2] not in (["-h"], ["--help"]):
        # The rest is Python's and the program's, so argparse must not read it.
        return _run(arguments[1:]) if arguments[1:] else run.error("name a script or a module")

    names = [each.name for each in KNOWN_DTYPES]
    for command in (kernels, test):
        command.add_argument("--dtype", action="append", choices=names, help="default: all")
    options = parser.parse_args(arguments)
    try:
        status = options.run(options)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return 1
    except (OSError, RuntimeError, ValueError) as error:
        print(f"ctorch: {error}", file=sys.stderr)
        return 2


def _run(arguments: Sequence[str]) -> int:
    pass_to_children()
    command = [sys.executable, *arguments]
    if os.name == "nt":  # where `exec` would not keep the caller waiting
        signal.signal(signal.SIGINT, lambda *_: None)  # the program hears Ctrl-C, and decides
        return subprocess.call(command)
    os.execv(sys.executable, command)


def _devices(options: argparse.Namespace) -> int:
    print(f"ctorch {ctorch.__version__}, plugin contract {API_VERSION}")
    for device_type in dict.fromkeys([HOST.type, *registry.device_types()]):
        with warnings.catch_warnings(action="ignore"):  # the failures are listed below
            print(f"{device_type}: {_availability(device_type)}")
        for installed in installed_plugins():
            if installed.device_type != device_type:
                continue
            if installed.plugin is None:
                error = installed.error
                print(f"  {installed.distribution}: failed, {type(error).__name__}: {error}")
            else:
                plugin = installed.plugin
                count = len({kernel.op for kernel in plugin.kernels})
                state = "disabled" if registry.is_disabled(plugin.name) else f"{count} ops"
                state = "compiles models" if plugin.model_compiler else state
                print(
                    f"  {plugin.name} ({installed.distribution}): {state}, "
                    f"priority {plugin.priority}"
                )
    return 0


def _availability(device_type: str) -> str:
    try:
        if compiler := registry.model_compiler_for(device_type):
            count, targets = compiler.device_count(), ", ".join(compiler.targets())
            found = f"{count} available" if count else "unavailable, its plugin found no device"
            return f"{found}; for compiled inference only, which here can run on: {targets}"
        count = registry.backend_for(device_type).device_count()
    except DeviceUnavailableError as error:
        is_listed = error.__cause__ and any(x.error is error.__cause__ for x in installed_plugins())
        return "unavailable" if is_listed else f"unavailable, {error}"
    except Exception as error:
        return f"unavailable, {type(error).__name__}: {error}"
    return f"{count} available" if count else "unavailable, its plugin found no device"


def _kernels(options: argparse.Namespace) -> int:
    device_type = ctorch.device(options.device).type
    held = registry.backend_for(device_type).dtypes
    chosen = [dtype_named(name) for name in options.dtype] if options.dtype else KNOWN_DTYPES
    for op in map(_op_named, options.ops or sorted(OPS)):
        routes: dict[str, list[str]] = {}
        for element in chosen:
            if element in op.dtypes and element in held:
                served = [each.name for each, _ in registry.kernels_for(op, device_type, element)]
                route = ", then ".join(served + ["decomposition"] * bool(op.decomposition))
                routes.setdefault(route or "missing", []).append(element.name)
        mark = "  [optional primitive]" if op.is_optional else "  [primitive]"
        print(op.signature + ("" if op.decomposition else mark))
        for route, names in routes.items():
            print(f"  {' '.join(names)}: {route}")
    return 0


def _op_named(name: str) -> Op:
    if name not in OPS:
        close = difflib.get_close_matches(name, OPS)
        hint = f"did you mean {' or '.join(close)}?" if close else "`ctorch kernels` lists them"
        raise ValueError(f"no op is named {name}, though a function may be built of ops; {hint}")
    return OPS[name]


def _test(options: argparse.Namespace) -> int:
    chosen = [dtype_named(name) for name in options.dtype] if options.dtype else KNOWN_DTYPES
    report = ctorch.testing.check_device(options.device, dtypes=chosen, progress=_show_progress)
    print(report)
    return 0 if report.passed else 1


def _show_progress(element: ctorch.dtype, done: int, count: int) -> None:
    """Write a line for each dtype, which gains a dot for each case."""
    text = "." if done else f"{element.name}, {count} cases "
    print(text, end="\n" if done == count else "", file=sys.stderr, flush=True)


def _new_device(options: argparse.Namespace) -> int:
    from ctorch._new_device import write_package

    folder = write_package(options.name, options.directory, compiles_c=options.source)
    print(f"Wrote {folder}. To install and test it:")
    print(f"  pip install -e {shlex.quote(str(folder.resolve()))}")
    print(f"  ctorch test {options.name} --dtype float32")
    return 0


def _build_c(options: argparse.Namespace) -> int:
    from ctorch._capi.build import build

    compiling, linking = build(options.directory)
    print(shlex.join(compiling * (not options.libs) + linking * (not options.cflags)))
    return 0
