"""The definitions behind `riskcert.bounds`, computed naively at high precision."""

import mpmath

mp = mpmath.MPContext()
mp.dps = 60


def kl(q, p):
    # Tiny arguments vanish beside 1 at any modest precision.
    with mp.workdps(400 if 0 < q < 1e-20 or 0 < p < 1e-20 else 80):
        q, p = mp.mpf(q), mp.mpf(p)
        terms = [(q, p), (1 - q, 1 - p)]
        return sum(mp.inf if b == 0 else a * mp.log(a / b) for a, b in terms if a)


def _boundary(inside, outside, holds):
    inside, outside = mp.mpf(inside), mp.mpf(outside)
    for _ in range(90):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside


def kl_upper(q, c):
    return _boundary(q, 1, lambda p: kl(q, p) <= c)


def kl_upper_first(p, c):
    return _boundary(p, 1, lambda t: kl(t, p) <= c)


def at_most(k, n, p):
    """`Pr[Bin(n, p) ≤ k]`."""
    p = mp.mpf(p)
    if k >= n or p == 0:
        return mp.one
    if p == 1:
        return mp.zero
    term = mp.binomial(n, k) * p**k * mp.exp((n - k) * mp.log1p(-p))
    total, odds = term, (1 - p) / p
    for j in range(k, 0, -1):
        term *= odds * j / (n - j + 1)
        total += term
        if term < total * 1e-45:
            break
    return total


def at_least(k, n, p):
    with mp.workdps(400 if p < 1e-20 else 80):
        return at_most(n - k, n, 1 - mp.mpf(p))


def binomial_upper(k, n, delta):
    return _boundary(0, 1, lambda p: at_most(k, n, p) >= delta)


def xi(m):
    shares = [mp.mpf(k) / m for k in range(m + 1)]
    return mp.fsum(mp.binomial(m, k) * s**k * (1 - s) ** (m - k) for k, s in enumerate(shares))


def betting_upper(values, stake, delta):
    return _boundary(0, 1, lambda mean: mp.fprod(1 + stake * (mean - x) for x in values) <= 1 / delta)
