"""python examples/plain_loop.py caches/reviews-lm"""

import sys

import torch
from tiny_model import LEARNING_RATE, tiny_bert

import batchmill


def train(path: str, epochs: int = 5) -> list[float]:
    cache, device = batchmill.open(path), "cuda" if torch.cuda.is_available() else "cpu"
    loader = cache.loader("train", 8, shuffle=True, augment=True, bucket=True, device=device)
    model = tiny_bert(cache).to(device)
    optimizer, losses = torch.optim.AdamW(model.parameters(), LEARNING_RATE), []
    for epoch in range(epochs):
        loader.set_epoch(epoch)
        total = 0.0
        for batch in loader:
            (loss := model(**batch).loss).backward()
            optimizer.step()
            optimizer.zero_grad()
            total += loss.detach()
        losses.append(float(total) / len(loader))
    return losses


if __name__ == "__main__":
    print(train(sys.argv[1]))
