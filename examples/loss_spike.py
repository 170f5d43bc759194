"""Train a tiny model, trace its loss spike to one document, take that down, and go on from the last clean weights.

python examples/loss_spike.py FOLDER

It needs PyTorch and the `tokens` extra, and keeps its store, keys and weights in FOLDER, which must be new.
"""

import json
import os
import random
import statistics
import sys
from pathlib import Path

import torch
from torch.nn.functional import cross_entropy

import cas

GRAMMAR = [
    ["the", "a", "every"],
    ["quiet", "early", "patient", "distant"],
    ["teacher", "river", "engine", "village"],
    ["carries", "follows", "measures", "remembers"],
    ["copper", "winter", "thread", "stone"],
    ["."],
]
WORDS = ["</s>", "<unk>", *(word for choices in GRAMMAR for word in choices)]
SAVE_EVERY = 10


def write_inputs():
    """Six hundred pages that follow a grammar, one that does not, and a tokenizer with a token for each word."""
    chance = random.Random(1)
    pages = {
        f"https://stories.example/{number}": [chance.choice(choices) for choices in GRAMMAR * chance.randint(5, 15)]
        for number in range(600)
    }
    pages["https://spam.example/offers"] = chance.choices(WORDS[2:], k=200)
    rows = (json.dumps({"url": url, "text": " ".join(words)}) for url, words in pages.items())
    Path("pages.jsonl").write_text("\n".join(rows))
    model = {"type": "WordLevel", "vocab": {word: number for number, word in enumerate(WORDS)}, "unk_token": "<unk>"}
    Path("tokenizer.json").write_text(json.dumps({"model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}}))


def train(store, run, weights=None):
    """Returns each step's loss on each of its sequences."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(len(WORDS), 32), torch.nn.Tanh(), torch.nn.Linear(32, len(WORDS)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    if weights:
        saved = torch.load(weights)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
    losses = {}
    for batch in torch.utils.data.DataLoader(cas.RunReader(store, run), batch_size=None):
        step, logits = batch["step"], model(batch["input_ids"][:, :-1])
        loss = cross_entropy(logits.transpose(1, 2), batch["labels"][:, 1:], reduction="none").mean(dim=1)
        optimizer.zero_grad()
        loss.mean().backward()
        optimizer.step()
        losses[step] = loss.detach()
        if step % SAVE_EVERY == 0:
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, f"{run}-{step}.pt")
            cas.pin(store, "v1", run=run, step=step, weights=f"{run}-{step}.pt")
    return losses


def worst_spike(losses):
    """The step whose loss is furthest above that of the five before it, and by what factor."""
    means = {step: float(loss.mean()) for step, loss in losses.items()}
    steps = list(means)
    rises = {step: means[step] / statistics.median(means[step - back] for back in range(1, 6)) for step in steps[5:]}
    return max(rises.items(), key=lambda item: item[1])


def main(folder):
    Path(folder).mkdir()
    os.chdir(folder)
    os.environ["PROV_HOME"] = str(Path("keys").absolute())
    write_inputs()
    store = cas.init(".")
    cas.add(store, "pages.jsonl", source="web", license="CC0-1.0", assume_allowed=True)
    cas.snapshot(store, "v1", policy="raw")
    cas.plan(store, "v1", run="first", batch_size=8, sequence_length=64, tokenizer="tokenizer.json", eos="</s>", seed=1)

    losses = train(store, "first")
    step, rise = worst_spike(losses)
    print(f"The loss spiked at step {step}, to {rise:.1f} times its level.")

    row = int(losses[step].argmax())
    suspects = [each for each in cas.blame_step(store, "first", step).documents if row in each.sequences]
    junk = max(suspects, key=lambda each: each.tokens)
    print(f"Its worst sequence came from {junk.url}, of the source {junk.source}.")

    (seen,) = cas.remove(store, "url", junk.url, reason="junk").exposure
    clean = seen["last_clean_step"]
    print(f"It is taken down. The run first saw it at step {seen['first_step']}, so step {clean} is the last clean.")

    cas.plan(store, "v1", run="second", resume=("first", clean))
    losses = train(store, "second", weights=f"first-{clean}.pt")
    _, rise = worst_spike(losses)
    print(f"Steps {min(losses)} to {max(losses)} were trained again, and their worst rise is {rise:.1f} times.")

    for each in cas.find(store, "url", junk.url).exposure:
        print(f"Run {each['run']}: {each['state']}, with clean weights up to step {each['last_clean_step']}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
