"""Compare `riskcert.bounds` with a file of exact values: python benchmarks/vectors.py vectors.json"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal, localcontext
from pathlib import Path

from riskcert import bounds

LAST_DIGIT = Decimal("1e-25")
MOST_SLACK = Decimal("1e-7")


def comparisons(vectors: dict) -> Iterator[tuple[str, tuple, str]]:
    for case in vectors["kl_inverse"]:
        for side in ("upper", "lower"):
            yield f"kl_{side}", (case["q"], case["c"]), case[side]
    for case in vectors["binomial"]:
        for side in ("upper", "lower"):
            yield f"binomial_{side}", (case["k"], case["n"], case["delta"]), case[side]
    for case in vectors["xi"]:
        yield "log_xi", (case["m"],), case["log_xi"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vectors", type=Path)
    slacks, wrong = defaultdict(list), 0
    for name, arguments, text in comparisons(json.loads(parser.parse_args().vectors.read_bytes())):
        value, exact = getattr(bounds, name)(*arguments), Decimal(text)
        with localcontext(prec=60):
            outward = (Decimal(value) - exact) * (-1 if name.endswith("lower") else 1)
            if not -LAST_DIGIT * exact <= outward <= MOST_SLACK * exact:
                wrong += 1
                print(f"{'UNSAFE' if outward < 0 else 'LOOSE'} {name}{arguments} = {value!r}, not {text}")
            slacks[name].append(float(outward / exact) if exact else 0.0)
    for name, found in slacks.items():
        print(f"{name:<15} {len(found):>4} cases, largest relative slack {max(found):.1e}")
    print(f"{wrong} unsafe or further than {MOST_SLACK:e} from the exact value")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
