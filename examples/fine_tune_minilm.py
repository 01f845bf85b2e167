"""Fine-tune MiniLM on the tiles to tell praise from blame, and load the result back into torch.

It needs the extra `torch`, and downloads 90 MB.
"""

import itertools

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import tilesim as ts

NAME = "sentence-transformers/all-MiniLM-L6-v2"
BATCH, TOKENS, STEPS, WARM_UP, RATE = 8, 8, 16, 4, 2e-4
tokenizer = AutoTokenizer.from_pretrained(NAME)


def reviews(things, blame, praise):
    """Token ids, masks and labels, for each thing with each word."""
    words = [(word, label) for label, own in enumerate([blame, praise]) for word in own]
    rows = list(itertools.product(things, words))
    texts = [f"the {thing} was {word}" for thing, (word, _) in rows]
    tokens = tokenizer(texts, padding="max_length", max_length=TOKENS, return_tensors="pt")
    return {**tokens, "labels": torch.tensor([label for _, (_, label) in rows])}


training = reviews(
    ["film", "meal", "book", "hotel"],
    ["awful", "dull", "poor", "terrible"],
    ["great", "lovely", "superb", "delightful"],
)
unseen = reviews(["concert", "trip"], ["horrible", "boring", "bad"], ["wonderful", "good", "fun"])


def score(model):
    with torch.no_grad():
        result = model.eval()(**unseen)
    right = (result.logits.argmax(-1) == unseen["labels"]).float().mean()
    return f"loss {result.loss:.3f}, {right:.0%} right"


def batch():
    rows = torch.randperm(len(training["labels"]))[:BATCH]
    return {name: x[rows] for name, x in training.items()}


torch.manual_seed(0)
model = AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=2)
model.bert.embeddings.requires_grad_(False)
print(f"Before, on new words: {score(model)}")

graph = ts.from_torch(model.train(), **batch())
step = ts.training(graph, graph.outputs["loss"], "adamw", weight_decay=0.01, clip_norm=1.0)
plan = ts.compile(step)
print(f"A step takes {plan.profile.cycles:,} cycles.")
for number in range(STEPS):
    plan.set_state("learning_rate", RATE * min(1, (number + 1) / WARM_UP))
    loss = plan.run({name: x.numpy() for name, x in batch().items()})["loss"]
    print(f"step {number:2}: loss {loss:.3f}")

model.load_state_dict({name: torch.from_numpy(array) for name, array in plan.weights().items()})
print(f"After, in torch:      {score(model)}")
