"""Sequence models in the style of Hugging Face's and of PyTorch's tutorials."""

import math
from collections.abc import Iterator

import ctorch
from ctorch import Tensor, nn
from ctorch.nn import functional as F
from ctorch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from ctorch.utils.checkpoint import checkpoint
from ctorch.utils.data import DataLoader, IterableDataset, Sampler, get_worker_info


class Sentences(IterableDataset[Tensor]):
    def __iter__(self) -> Iterator[Tensor]:
        worker = get_worker_info()
        for length in range(2 if worker is None else 2 + worker.id, 6):
            yield ctorch.randint(1, 10, (length,))


class Backwards(Sampler[int]):
    def __iter__(self) -> Iterator[int]:
        return iter(range(3, -1, -1))


def collate(batch: list[Tensor]) -> tuple[Tensor, Tensor]:
    return pad_sequence(batch, batch_first=True), ctorch.tensor([len(each) for each in batch])


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(10, 8, padding_idx=0)
        self.lstm = nn.LSTM(input_size=8, hidden_size=4, num_layers=2, bidirectional=True)
        self.gru = nn.GRU(8, self.lstm.hidden_size * 2, batch_first=True)

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        packed = pack_padded_sequence(self.embedding(ids), lengths, True, enforce_sorted=False)
        packed, (hidden, _) = self.lstm(packed)
        padded, _ = pad_packed_sequence(packed, batch_first=True)
        return self.gru(padded)[0] + hidden.mean()


class Decoder(nn.Module):
    def __init__(self, width: int = 8) -> None:
        super().__init__()
        self.embedding = nn.Embedding(10, width)
        layer = nn.TransformerEncoderLayer(width, nhead=2, activation=F.gelu, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, num_layers=2, norm=nn.LayerNorm(width))
        self.attention = nn.MultiheadAttention(width, num_heads=2, dropout=0.1, batch_first=True)
        self.head = nn.Linear(width, 10, bias=False)
        self.head.weight = self.embedding.weight
        self.apply(self.initialize)

    def initialize(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear | nn.Embedding):
            module.weight.data.normal_(mean=0.0, std=0.02)
        if isinstance(module, nn.LayerNorm):
            nn.init.ones_(module.weight)
            nn.init.zeros_(module.bias)

    def forward(self, input_ids: ctorch.LongTensor, mask: ctorch.Tensor | None = None) -> Tensor:
        if mask is None:
            mask = nn.Transformer.generate_square_subsequent_mask(input_ids.size(1))
        x = self.embedding(input_ids) * math.sqrt(self.embedding.embedding_dim)
        x = self.encoder(x, mask=mask, is_causal=True)
        x, _ = checkpoint(self.attention, x, x, x, use_reentrant=False)
        return self.head(x)

    @ctorch.inference_mode()
    def generate(self, ids: Tensor, steps: int) -> list[int]:
        for _ in range(steps):
            scores: ctorch.FloatTensor = self(ids)[:, -1, :]
            best = ctorch.topk(scores, k=3)
            choice = ctorch.multinomial(F.softmax(best.values, dim=-1), num_samples=1)
            ids = ctorch.cat((ids, best.indices.gather(-1, choice)), dim=1)
        return ids[0].tolist()


def main() -> None:
    model = Decoder()
    decayed = [each for name, each in model.named_parameters() if "bias" not in name]
    optimizer = ctorch.optim.AdamW(decayed, lr=3e-4, betas=(0.9, 0.95), fused=False)
    schedule = ctorch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1.0, step / 10))
    average = ctorch.optim.swa_utils.AveragedModel(model)
    compiled = ctorch.compile(model)
    for ids, lengths in DataLoader(Sentences(), batch_size=2, collate_fn=collate):
        loss = F.cross_entropy(compiled(ids).view(-1, 10), ids.view(-1), ignore_index=0)
        (loss + Tagger()(ids, lengths).mean()).backward()
        optimizer.step()
        schedule.step()
        average.update_parameters(model)
    print(model.generate(ctorch.ones(1, 1, dtype=ctorch.long), 3))
