"""Certify a text classifier built on a pretrained encoder. Needs `pip install transformers`.

Usage: python examples/text_classifier.py FILE.csv {head,adapters,all} --classes N

The file has the columns `text` and `label`, with one independent message on each row.
"""

import argparse
import time

import pandas as pd
from torch import nn
from transformers import AutoModel, AutoTokenizer

import riskcert

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 32


class Classifier(nn.Module):
    """The mean of the tokens' vectors, which is what this encoder was trained for, under a linear head."""

    def __init__(self, classes):
        super().__init__()
        self.body = AutoModel.from_pretrained(ENCODER, add_pooling_layer=False)
        self.head = nn.Linear(self.body.config.hidden_size, classes)

    def forward(self, input_ids, attention_mask):
        tokens = self.body(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        weights = attention_mask[..., None]
        return self.head((tokens * weights).sum(1) / weights.sum(1))


class Adapted(nn.Module):
    """A frozen dense layer, plus a trainable correction of low rank."""

    def __init__(self, frozen, rank=8):
        super().__init__()
        self.frozen = frozen
        self.down = nn.Linear(frozen.in_features, rank, bias=False)
        self.up = nn.Linear(rank, frozen.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x):
        return self.frozen(x) + self.up(self.down(x))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("random", choices=["head", "adapters", "all"])
    parser.add_argument(
        "--classes", type=int, required=True, help="Known in advance, not read from the rows."
    )
    arguments = parser.parse_args()

    table = pd.read_csv(arguments.file, keep_default_na=False)
    tokenize = AutoTokenizer.from_pretrained(ENCODER)
    options = {
        "padding": "max_length",
        "truncation": True,
        "max_length": TOKENS,
        "return_token_type_ids": False,
    }
    x = tokenize(list(table["text"]), return_tensors="pt", **options)
    y, names = pd.factorize(table["label"], sort=True)
    if len(names) != arguments.classes:
        parser.error(f"the file holds {len(names)} classes, so their numbering would depend on its rows")

    model = Classifier(arguments.classes)
    model.body.requires_grad_(arguments.random == "all")
    if arguments.random == "adapters":
        for layer in model.body.encoder.layer[-2:]:
            layer.output.dense = Adapted(layer.output.dense)
    random = [name for name, parameter in model.named_parameters() if parameter.requires_grad]

    start = time.perf_counter()
    brief = {} if arguments.random == "head" else {"prior_epochs": 2, "epochs": 1}
    result = riskcert.self_certify(model, (x, y), pretrained=True, random=random, **brief)
    print(result.certificate)
    print(f"\nOne fixed model: at most {result.single_draw().bound:.4f}.")
    print(f"Took {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
