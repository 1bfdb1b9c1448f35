"""The first compile of a process, which loads LLVM."""

from support import python

INTERRUPTED = """
import signal, sys, ctorch, numpy

def interrupt(event, arguments):
    if event == "import" and "llvmlite.binding.module" in sys.modules and not pressed:
        pressed.append(True)
        signal.raise_signal(signal.SIGINT)

pressed = []
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt)
x = ctorch.from_numpy(numpy.ones((1024, 1024), "f4"))
for _ in range(2):
    try:
        print((x + x)[0, 0].item())
    except KeyboardInterrupt:
        print("interrupted")
"""


def test_it_survives_ctrl_c(tmp_path):
    variables = {"CTORCH_CACHE_DIR": str(tmp_path), "OMP_NUM_THREADS": "2"}
    assert python("-c", INTERRUPTED, **variables).stdout == "interrupted\n2.0\n"
