"""A network that separates speakers in a spectrogram, with Lightning and lehr's strategy.

python lightning_spatialnet.py --devices 2
python lightning_spatialnet.py --devices 2 --device cuda --precision bf16

The spectrograms are random, so that the example needs no corpus.
"""

import argparse

import lightning as L
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import lehr.lightning

MICROPHONES, SPEAKERS = 6, 2


class AttentionLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, num_heads=4, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(x)
        x, _ = self.attention.forward(x, x, x)
        return x


class SpatialNet(nn.Module):
    """Attends over the frames of each frequency bin. Complex numbers come and go as pairs of features."""

    def __init__(self, width: int = 96, layers: int = 2) -> None:
        super().__init__()
        self.encoder = nn.Conv1d(2 * MICROPHONES, width, 5, padding="same")
        self.layers = nn.Sequential(*(AttentionLayer(width) for _ in range(layers)))
        self.decoder = nn.Linear(width, 2 * SPEAKERS)

    def forward(self, x: Tensor) -> Tensor:
        batch, bins, frames, features = x.shape
        x = self.encoder(x.reshape(-1, frames, features).transpose(1, 2)).transpose(1, 2)
        return self.decoder(self.layers(x)).reshape(batch, bins, frames, SPEAKERS, 2)


class Separator(L.LightningModule):
    def __init__(self, backend: str) -> None:
        super().__init__()
        self.net = SpatialNet() if backend in ("step", "none") else torch.compile(SpatialNet(), backend=backend)

    def training_step(self, batch: tuple[Tensor, Tensor], index: int) -> Tensor:
        mixture, target = batch
        estimate = torch.view_as_complex(self.net(mixture).float()).permute(0, 3, 1, 2)
        loss = (target - estimate).abs().mean()
        self.print(f"step {self.global_step + 1} loss {loss.item():.6f}")
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=1e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--backend", default="step", help="step for the whole step, none, or a backend of torch.compile"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["f32", "bf16"], default="f32")
    parser.add_argument("--devices", type=int, default=1, help="how many processes")
    parser.add_argument("--samples", type=int, default=16)
    parser.add_argument("--bins", type=int, default=129)
    parser.add_argument("--frames", type=int, default=251)
    args = parser.parse_args()

    L.seed_everything(0)
    mixtures = torch.randn(args.samples, args.bins, args.frames, 2 * MICROPHONES)
    targets = torch.randn(args.samples, SPEAKERS, args.bins, args.frames, dtype=torch.complex64)
    trainer = L.Trainer(
        accelerator=args.device,
        precision="bf16-mixed" if args.precision == "bf16" else "32-true",
        devices=args.devices,
        strategy=lehr.lightning.Strategy() if args.backend == "step" else "auto",
        max_epochs=1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(Separator(args.backend), DataLoader(TensorDataset(mixtures, targets)))
    trainer.print(lehr.stats())


if __name__ == "__main__":
    main()
