"""Certify MNIST and Fashion-MNIST with default settings and a fresh seed, and verify the result.

Usage: python benchmarks/records.py DATA_FOLDER RECORD OUT_FOLDER
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import models
import numpy as np

import riskcert

DELTA = 0.05
# The data, the model (None for plain `riskcert fit`), whether the prior is learnt, and the published bound.
RECORDS = {
    "mnist-data-free": ("mnist", None, False, 0.116),
    "fashion-data-free": ("fashion_mnist", None, False, 0.328),
    "mlp-data-free": ("mnist", models.mlp, False, 0.3155),
    "cnn-data-free": ("mnist", models.cnn, False, 0.2165),
    "mlp-learnt": ("mnist", models.mlp, True, 0.0279),
    "mnist-learnt": ("mnist", None, True, 0.012),
    "fashion-learnt": ("fashion_mnist", None, True, 0.107),
}


def command(*arguments):
    subprocess.run([sys.executable, "-m", "riskcert", *map(str, arguments)], check=True, capture_output=True)


def clock():
    """Seconds on the wall, and of processor time here and in finished commands."""
    return np.array([time.perf_counter(), sum(os.times()[:4])])


def since(start):
    return "{:.0f} s ({:.0f} s of processor time)".format(*clock() - start)


def show(name, certificate, predict, labels):
    error = np.mean(predict() != labels)
    claim = certificate.claim(name)
    rules = " + ".join(step.rule for step in claim.steps)
    print(f"  {name:<10} bound {claim.bound:.5f}  test error {error:.5f}  {rules}", flush=True)
    return claim.bound


def show_plain_holdout(certificate):
    step = certificate.claim("holdout").steps[0]
    bound = riskcert.bounds.binomial_upper(step.errors, step.m, DELTA)
    print(f"  a plain hold-out on the same split, with all of delta: {bound:.5f} ({step.errors} of {step.m})")


def through_the_command_line(file, learnt, out):
    start = clock()
    command("fit", file, "--out", out, *([] if learnt else ["--prior-share", 0]))
    print(f"  riskcert fit took {since(start)}")
    saved, arrays = riskcert.load(out), np.load(file)
    certificate, x, y = saved.certificate, arrays["x_test"], arrays["y_test"]
    print(
        f"  KL {certificate.kl:.1f}, features: {saved.design.features}, seed {certificate.seeds['members']}"
    )
    for claim in certificate.claims:
        show(claim.predictor, certificate, lambda name=claim.predictor: saved.predict(x, name), y)
    if learnt:
        show_plain_holdout(certificate)
    command("verify", out, "--data", file)
    return certificate.claim("ensemble").bound


def through_the_library(file, model, learnt, out):
    arrays = np.load(file)
    x, x_test = (arrays[name][:, None] / np.float32(255) for name in ("x_train", "x_test"))
    data, y_test = (x, arrays["y_train"]), arrays["y_test"]
    start = clock()
    result = riskcert.self_certify(model, data, **({} if learnt else {"prior_share": 0}))
    print(f"  self_certify took {since(start)}")
    certificate = result.certificate
    print(f"  KL {certificate.kl:.1f}, random {[*result.prior.factors]}, {certificate.seeds}")
    bound = show("posterior", certificate, lambda: result.predict(x_test), y_test)
    # Each of these is a certificate of its own, with all of delta.
    for name, fixed in (("ensemble", result.derandomize(32)), ("single", result.single_draw())):
        ratio = show(name, fixed.certificate, lambda fixed=fixed: fixed.predict(x_test), y_test) / bound
        print(f"  {'':<10} {ratio:.3f}× the posterior's bound")
        fixed.save(out / name)
    if learnt:
        show_plain_holdout(result.derandomize(1, predictors="holdout").certificate)
    result.save(out / "posterior")
    for name in ("posterior", "ensemble"):
        command("verify", out / name)
        riskcert.verify(out / name, data)
    return bound


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("record", choices=RECORDS)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    name, build, learnt, published = RECORDS[arguments.record]
    file = arguments.data / f"{name}.npz"
    print(arguments.record, flush=True)
    if build is None:
        bound = through_the_command_line(file, learnt, arguments.out)
    else:
        bound = through_the_library(file, build(), learnt, arguments.out)
    print(f"  verified; {bound:.5f} is {bound / published:.2f}× the published {published}")


if __name__ == "__main__":
    main()
