"""Writing logs for TensorBoard. This needs the `tensorboard` package."""

try:
    from ctorch.utils.tensorboard.writer import SummaryWriter
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"utils.tensorboard needs {error.name}; run: pip install tensorboard pillow",
        name=error.name,
    ) from error

__all__ = ["SummaryWriter"]
