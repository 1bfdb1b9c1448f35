"""The device faces. The example device stands in under the name "cuda": no GPU is involved."""

import pytest
from support import TOY, registered, toy_plugin

import ctorch
from ctorch import nn
from ctorch.dispatch import DeviceUnavailableError, preferences
from ctorch.frontend.core import hardware

pytestmark = pytest.mark.skipif(ctorch.cuda.is_available(), reason="a real device has the name")


class TwoDevices(TOY["ToyBackend"]):
    def __init__(self):
        self.index, self.log = 0, []

    def device_count(self):
        return 2

    def current_index(self):
        return self.index

    def set_current(self, device):
        self.index = device.index

    def synchronize(self, device):
        self.log.append(str(device))

    def empty_cache(self):
        self.log.append("emptied")


def test_scripts_that_choose_a_device_fall_to_the_host():
    assert not (ctorch.cuda.is_available() or ctorch.backends.mps.is_available())
    assert not (ctorch.accelerator.is_available() or ctorch.cuda.is_bf16_supported())
    assert (ctorch.accelerator.current_accelerator(), ctorch.accelerator.device_count()) == (
        None,
        0,
    )
    ctorch.cuda.manual_seed(1), ctorch.cuda.manual_seed_all(1), ctorch.cuda.empty_cache()
    for use in (ctorch.ones(1).cuda, ctorch.cuda.synchronize, lambda: ctorch.cuda.FloatTensor([1])):
        with pytest.raises(DeviceUnavailableError, match="device 'cuda'"):
            use()
    with pytest.raises(DeviceUnavailableError, match="no accelerator"):
        ctorch.accelerator.set_device_index(0)


def test_a_plugin_without_its_driver_is_unavailable_and_says_why():
    class Driverless(TOY["ToyBackend"]):
        def device_count(self):
            raise RuntimeError("no driver")

    with registered(toy_plugin("cuda", backend=Driverless())):
        assert not (ctorch.cuda.is_available() or ctorch.accelerator.is_available())
        with pytest.raises(RuntimeError, match="no driver"):
            ctorch.ones(1, device="cuda")


def test_the_faces_drive_the_backend():
    backend = TwoDevices()
    with registered(toy_plugin("cuda", backend=backend)):
        assert ctorch.accelerator.current_accelerator() == ctorch.device("cuda")
        first = ctorch.cuda.FloatTensor([1.0])
        assert str(ctorch.zeros(1, device="cuda").device) == "cuda:0"
        ctorch.cuda.set_device(1)
        assert (str(first.device), str(ctorch.ones(1).cuda().device)) == ("cuda:0", "cuda:1")
        assert str(ctorch.zeros(1, device="cuda").device) == "cuda:1"
        assert ctorch.accelerator.current_device_index() == ctorch.cuda.current_device() == 1
        assert first.float().device == first.device
        ctorch.cuda.synchronize(), ctorch.accelerator.synchronize("cuda:0")
        ctorch.cuda.empty_cache()
        assert backend.log == ["cuda:1", "cuda:0", "emptied"]
        ctorch.cuda.manual_seed_all(5)
        ctorch.default_generator.manual_seed(5)
        draws = [ctorch.rand(3, device=name).tolist() for name in ("cpu", "cuda:0", "cuda:1")]
        assert draws[0] == draws[1] == draws[2]
        with pytest.raises(ValueError, match="expected a cuda device"):
            ctorch.cuda.set_device("cpu")


@pytest.mark.parametrize("dtype", [ctorch.float16, ctorch.bfloat16], ids=str)
@pytest.mark.parametrize("device", ["cpu", "toy"])
def test_autocast_lowers_products_and_nothing_else(toy, device, dtype):
    model = nn.Sequential(
        nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 3)
    ).to(device)
    images, labels = ctorch.randn(5, 1, 4, 4).to(device), ctorch.arange(5).to(device) % 3
    exact = nn.functional.cross_entropy(model(images), labels)
    with ctorch.autocast(device, dtype):
        scores = model(images)
        loss = nn.functional.cross_entropy(scores, labels)
        assert (scores.dtype, loss.dtype) == (dtype, ctorch.float32)
        assert (images + 1).dtype is ctorch.float32
        assert (images.double() @ images.double()).dtype is ctorch.float64
        with ctorch.autocast(device, enabled=False):
            assert (images @ images).dtype is ctorch.float32
        assert (images @ images).dtype is dtype
        loss.backward()
    with ctorch.autocast("cuda"):
        assert model(images).dtype is ctorch.float32
    for parameter, grad in zip(
        model.parameters(), ctorch.grad(exact, model.parameters()), strict=True
    ):
        assert parameter.dtype is parameter.grad.dtype is ctorch.float32
        assert (parameter.grad - grad).abs().max() < 0.02


def test_a_backend_without_the_optional_parts_says_so_or_does_the_plain_thing():
    with registered(toy_plugin("cuda")):
        x = ctorch.arange(6.0).view(2, 3).t().requires_grad_()
        assert x.pin_memory() is x and not x.is_pinned()
        back = x.to("cuda", non_blocking=True).to("cpu", non_blocking=True)
        assert ctorch.equal(back, x) and back.stride() == x.stride()
        assert ctorch.grad(back.sum(), x)[0].tolist() == [[1, 1]] * 3
        with pytest.raises(NotImplementedError, match="no streams"):
            ctorch.cuda.Stream()
        with pytest.raises(NotImplementedError, match="no memory statistics"):
            ctorch.cuda.memory_allocated()


def test_the_switches_are_the_preferences_that_plugins_read():
    cudnn, matmul, before = ctorch.backends.cudnn, ctorch.backends.cuda.matmul, preferences.current
    assert (cudnn.enabled, cudnn.allow_tf32, cudnn.benchmark) == (True, True, False)
    with cudnn.flags(enabled=True, deterministic=True):
        cudnn.benchmark = True
        assert preferences.current.deterministic and preferences.current.benchmark
    hardware.set_float32_matmul_precision("medium")
    assert matmul.allow_tf32 and preferences.current.float32_matmul_precision == "medium"
    matmul.allow_tf32 = False
    assert hardware.get_float32_matmul_precision() == "highest"
    assert preferences.current is before
    with pytest.raises(ValueError, match="'highest', 'high' or 'medium'"):
        hardware.set_float32_matmul_precision("low")


def test_no_memory_is_in_use_without_a_gpu(monkeypatch):
    monkeypatch.setattr(ctorch.frontend.core.hardware, "device_count", lambda _: 0)
    assert ctorch.cuda.memory_allocated() == ctorch.cuda.max_memory_reserved() == 0
