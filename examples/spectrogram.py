"""Trains a model that removes noise from tones, by masking their spectrogram.

The loss is on the waveform, so its gradient passes through `istft` and a complex product.
"""

import ctorch
from ctorch import nn

SAMPLES, N_FFT, HOP = 1024, 64, 32


def tones(count: int) -> ctorch.Tensor:
    """Sines whose pitch glides from one random frequency to another, in cycles a sample."""
    start, end = 0.05 + 0.4 * ctorch.rand(2, count, 1)
    frequency = start.lerp(end, ctorch.linspace(0, 1, SAMPLES))
    return (2 * ctorch.pi * frequency.cumsum(1)).sin()


class Denoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.window = nn.Buffer(ctorch.hann_window(N_FFT))
        self.mask = nn.Sequential(
            nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 1, 3, padding=1), nn.Sigmoid()
        )

    def forward(self, noisy: ctorch.Tensor) -> ctorch.Tensor:
        spectra = ctorch.stft(noisy, N_FFT, HOP, window=self.window, return_complex=True)
        kept = self.mask(spectra.abs().log1p().unsqueeze(1) - 2).squeeze(1)
        return ctorch.istft(spectra * kept, N_FFT, HOP, window=self.window, length=SAMPLES)


def decibels(estimate: ctorch.Tensor, clean: ctorch.Tensor) -> ctorch.Tensor:
    """The ratio of signal to noise."""
    return 10 * (clean.square().mean() / (estimate - clean).square().mean()).log10()


ctorch.manual_seed(0)
model = Denoiser()
optimizer = ctorch.optim.Adam(model.parameters(), lr=0.03)
for _ in range(100):
    clean = tones(8)
    loss = -decibels(model(clean + 0.7 * ctorch.randn_like(clean)), clean)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

with ctorch.no_grad():
    clean = tones(64)
    noisy = clean + 0.7 * ctorch.randn_like(clean)
    before, after = decibels(noisy, clean), decibels(model(noisy), clean)
print(f"signal to noise: {before:+.1f} dB before, {after:+.1f} dB after")
