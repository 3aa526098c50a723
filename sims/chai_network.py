"""Hawkins et al. (2023): only partial pooling gives a jump at a new partner and a drop across partners."""

from common import claim, options, rows, save, shown

import rsa_jax

args = options(__doc__, runs=3000)
experiment = rsa_jax.load("chai-network", measures=["alignment"])
result = rsa_jax.sweep(experiment, {"pooling": ["partial", "none", "complete"]}, runs=args.runs)
save(
    result.plot(["length", "alignment_within_pairs", "alignment_across_pairs"]), args.out, "chai-network.png"
)

both = {}
for pooling in ("partial", "none", "complete"):
    jump, drop = (rows(result, name).query(f"pooling == '{pooling}'") for name in ("jump", "generalisation"))
    both[pooling] = all((each["mean"] > 0.05).all() for each in (jump, drop))
    print(f"{pooling:>8}: jump {shown(jump)}; drop {shown(drop)}")
claim(
    "only partial pooling has both above 0.05",
    [name for name in both if both[name]] == ["partial"],
    str(both),
)
