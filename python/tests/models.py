"""The models that must train on the device: torchvision's own, narrow ones of the same blocks, and
ones laid out as in pytorch/examples.

Dropout is off, and the auto-encoder's noise is an input, because the CPU draws other numbers.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn
from torchvision import models
from torchvision.models.googlenet import BasicConv2d, Inception
from torchvision.models.resnet import BasicBlock, Bottleneck
from torchvision.models.vgg import make_layers

CLASSES, WORDS = 10, 50


class Task(NamedTuple):
    model: Callable
    # The model's inputs, and then the target.
    batch: Callable
    loss: Callable
    sgd_rate: float
    adam_rate: float


def images(count, side, channels=3):
    return lambda: (
        torch.randn(count, channels, side, side),
        torch.randint(CLASSES, (count,)),
    )


def classifier(channels, *features):
    return nn.Sequential(
        *features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES)
    )


def narrow_googlenet():
    return classifier(
        32,
        BasicConv2d(3, 16, kernel_size=7, stride=2, padding=3),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        Inception(16, 8, 8, 8, 4, 8, 8),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        Inception(32, 8, 8, 8, 4, 8, 8),
    )


def narrow_vgg():
    return nn.Sequential(
        make_layers([8, "M", 16, "M", 16, 16, "M"]),
        nn.AdaptiveAvgPool2d(3),
        nn.Flatten(),
        nn.Linear(144, 32),
        nn.ReLU(inplace=True),
        nn.Linear(32, CLASSES),
    )


def shortcut(inputs, outputs):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 1, 2, bias=False), nn.BatchNorm2d(outputs)
    )


def stem():
    convolution = nn.Conv2d(3, 16, 7, 2, 3, bias=False)
    return convolution, nn.BatchNorm2d(16), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)


def narrow_resnet():
    return classifier(
        32, *stem(), BasicBlock(16, 16), BasicBlock(16, 32, 2, shortcut(16, 32))
    )


def narrow_resnext():
    block = Bottleneck(16, 8, 2, shortcut(16, 32), groups=4, base_width=32)
    return classifier(32, *stem(), block, nn.Conv2d(32, 32, 3, padding=1, groups=32))


def mnist():
    return nn.Sequential(
        *(
            nn.Conv2d(1, 32, 3),
            nn.ReLU(),
            nn.Conv2d(32, 64, 3),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ),
        *(nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), nn.Linear(128, CLASSES)),
        nn.LogSoftmax(1),
    )


def with_auxiliaries(outputs, labels):
    main, *auxiliaries = outputs
    return F.cross_entropy(main, labels) + 0.3 * sum(
        F.cross_entropy(scores, labels) for scores in auxiliaries
    )


class AutoEncoder(nn.Module):
    def __init__(self, pixels, hidden, latent):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(pixels, hidden), nn.ReLU())
        self.mean, self.log_variance = (
            nn.Linear(hidden, latent),
            nn.Linear(hidden, latent),
        )
        self.decode = nn.Sequential(
            nn.Linear(latent, hidden),
            nn.ReLU(),
            nn.Linear(hidden, pixels),
            nn.Sigmoid(),
        )

    def forward(self, picture, noise):
        code = self.encode(picture)
        mean, log_variance = self.mean(code), self.log_variance(code)
        return (
            self.decode(mean + noise * torch.exp(0.5 * log_variance)),
            mean,
            log_variance,
        )


def pictures_with_noise():
    pictures = torch.rand(16, 784) ** 4
    return pictures, torch.randn(16, 20), pictures


def evidence_bound(outputs, pictures):
    """The negative evidence lower bound, per pixel."""
    decoded, mean, log_variance = outputs
    divergence = -0.5 * torch.sum(1 + log_variance - mean.pow(2) - log_variance.exp())
    reconstruction = F.binary_cross_entropy(decoded, pictures, reduction="sum")
    return (reconstruction + divergence) / pictures.numel()


def super_resolution():
    return nn.Sequential(
        *(
            nn.Conv2d(1, 64, 5, padding=2),
            nn.ReLU(),
            nn.Conv2d(64, 64, 3, padding=1),
            nn.ReLU(),
        ),
        *(nn.Conv2d(64, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 9, 3, padding=1)),
        nn.PixelShuffle(3),
    )


def small_and_large_pictures():
    large = torch.rand(2, 1, 24, 24)
    return F.avg_pool2d(large, 3), large


class LanguageModel(nn.Module):
    """The decoder shares the embedding's weights."""

    def __init__(self):
        super().__init__()
        self.embed, self.lstm = nn.Embedding(WORDS, 32), nn.LSTM(32, 32, num_layers=2)
        self.decode = nn.Linear(32, WORDS)
        self.decode.weight = self.embed.weight

    def forward(self, words):
        states, _ = self.lstm(self.embed(words))
        return F.log_softmax(self.decode(states).view(-1, WORDS), dim=1)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.positions = (
            nn.Embedding(WORDS, 32),
            nn.Parameter(torch.randn(8, 32)),
        )
        layer = nn.TransformerEncoderLayer(32, 4, 64, 0.0, "gelu", batch_first=True)
        self.encode, self.decode = nn.TransformerEncoder(layer, 2), nn.Linear(32, WORDS)

    def forward(self, words):
        return self.decode(self.encode(self.embed(words) + self.positions)).flatten(
            0, 1
        )


def text():
    return torch.randint(WORDS, (8, 8)), torch.randint(WORDS, (64,))


SMALL = {
    "narrow_googlenet": Task(
        narrow_googlenet, images(8, 32), F.cross_entropy, 1e-2, 1e-3
    ),
    "narrow_vgg": Task(narrow_vgg, images(8, 32), F.cross_entropy, 3e-2, 1e-3),
    "narrow_resnet": Task(narrow_resnet, images(8, 32), F.cross_entropy, 1e-2, 1e-3),
    "narrow_resnext": Task(narrow_resnext, images(8, 32), F.cross_entropy, 1e-2, 1e-3),
    "vae": Task(
        lambda: AutoEncoder(784, 400, 20),
        pictures_with_noise,
        evidence_bound,
        0.5,
        1e-3,
    ),
    "super_resolution": Task(
        super_resolution, small_and_large_pictures, F.mse_loss, 1e-2, 1e-3
    ),
    "lstm": Task(LanguageModel, text, F.nll_loss, 0.1, 3e-3),
    "transformer": Task(Transformer, text, F.cross_entropy, 3e-2, 1e-3),
}

FULL = {
    # With smaller images or higher rates, training is chaotic: even the CPU's f32 and f64 differ by over 1e-3.
    "googlenet": Task(
        lambda: models.GoogLeNet(
            CLASSES, init_weights=False, dropout=0.0, dropout_aux=0.0
        ),
        images(4, 224),
        with_auxiliaries,
        1e-5,
        2e-6,
    ),
    "vgg16": Task(
        lambda: models.vgg16(num_classes=CLASSES, dropout=0.0),
        images(4, 32),
        F.cross_entropy,
        1e-3,
        1e-5,
    ),
    "resnet18": Task(
        lambda: models.resnet18(num_classes=CLASSES),
        images(8, 64),
        F.cross_entropy,
        1e-4,
        1e-5,
    ),
    "resnext50": Task(
        lambda: models.resnext50_32x4d(num_classes=CLASSES, zero_init_residual=True),
        images(8, 64),
        F.cross_entropy,
        1e-3,
        1e-5,
    ),
    "mnist": Task(mnist, images(8, 28, channels=1), F.nll_loss, 3e-3, 1e-4),
}
