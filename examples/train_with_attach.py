"""An ordinary training script, with one line that lets it be watched. It learns which way some stripes run.

python examples/train_with_attach.py
layerscope watch stripes -l 'type=Conv2d' -l '*.weight@grad' --every 100 -o pictures/   # in another terminal
"""

import argparse
from collections import OrderedDict

import torch
from torch import nn

import layerscope as ls

DIRECTIONS = 8


def stripes(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    labels = torch.randint(DIRECTIONS, (count,))
    angle, place = (labels * torch.pi / DIRECTIONS).view(-1, 1, 1, 1), torch.arange(32.0)
    images = torch.sin(angle.cos() * place + angle.sin() * place[:, None] + 6 * torch.rand_like(angle))
    return images + 2 * torch.randn_like(images), labels


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--steps", type=int, default=20_000)
parser.add_argument("--listen", default="127.0.0.1:50051")
args = parser.parse_args()

model = nn.Sequential(
    OrderedDict(
        conv1=nn.Conv2d(1, 10, 7),
        relu1=nn.ReLU(),
        conv2=nn.Conv2d(10, 20, 5, stride=2),
        relu2=nn.ReLU(),
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        fc=nn.Linear(20, DIRECTIONS),
    )
)
handle = ls.attach(model, name="stripes", listen=args.listen)
print(f"Watch it at {handle.address}", flush=True)

optimiser = torch.optim.Adam(model.parameters())
for step in range(args.steps):
    images, labels = stripes(64)
    loss = nn.functional.cross_entropy(model(images), labels)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    if step % 200 == 0:
        print(f"step {step}: loss {loss.item():.3f}", flush=True)
