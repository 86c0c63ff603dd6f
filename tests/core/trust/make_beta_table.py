"""Prints beta_table.h. Usage: python3 make_beta_table.py > beta_table.h"""

import itertools
import random

import scipy.stats

ALPHAS = [0.01, 0.5, 1, 2.5, 37.3, 100, 1234.56, 50993.7, 1e6, 123456789.5, 1e10]
BETAS = [0.01, 0.3, 1, 1.3, 2, 7.9, 250.25, 14541.1, 1e6]

cases = list(itertools.product(ALPHAS, BETAS, [0.95]))
draws = random.Random(1)
for _ in range(150):
    alpha, beta = (float(f"{10 ** draws.uniform(-1, most):.6g}") for most in (8, 5))
    cases.append((alpha, beta, draws.choice([0.001, 0.05, 0.5, 0.9, 0.95, 0.975, 0.999999])))

print(f"/* Made by make_beta_table.py, with SciPy {scipy.__version__}. */")
print("/* clang-format off */")
print("static const struct { double alpha, beta, confidence, bound; } beta_table[] = {")
for alpha, beta, confidence in cases:
    # Not special.betaincinv, which in SciPy 1.10 is far off in some extreme tails.
    bound = float(scipy.stats.beta.isf(confidence, alpha, beta))
    print(f"    {{ {alpha!r}, {beta!r}, {confidence!r}, {bound!r} }},")
print("};")
