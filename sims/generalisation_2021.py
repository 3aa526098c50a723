"""Which sds make the model generalise as little as the people of Hawkins et al. (2021) did?

    python sims/generalisation_2021.py FOLDER [--out DIR] [--runs N]

FOLDER holds the authors' cleaned_messages.csv; docs/corpora.md says where it is published. The other
parameters keep the paper's values. Lengths count as shares of the first block's.
"""

from pathlib import Path

from common import data_options, errors_in_one_line

import rsa_jax

GRID = {"community_sd": [0, 0.25, 0.5, 1, 1.5], "partner_sd": [0.5, 1, 1.5, 2, 3]}
#: One effort for every setting keeps the sweep to a few minutes. Sharp settings would take far more.
EFFORT = 2**13


def main(folder: Path, out: Path, runs: int) -> None:
    people = rsa_jax.analyze(folder / "cleaned_messages.csv", permutations=0)
    # The population and the community both carry over to a new partner, so one of them is enough.
    model = rsa_jax.load("community", population_sd=0, post_test=False, effort=EFFORT)
    for name, measures in {"generalisation": ["generalisation"], "curves": None}.items():
        fit = rsa_jax.fit(model, people, list(GRID), to="curves", grid=GRID, measures=measures, runs=runs)
        print(f"{fit.report}\n\nThe region:\n{fit.region.to_string(index=False)}\n")
        print(f"Wrote {fit.save(out / name, overwrite=True)}\n")


if __name__ == "__main__":
    parser = data_options(__doc__, "generalisation_2021")
    parser.add_argument("--runs", type=int, default=200, help="networks for each setting")
    arguments = parser.parse_args()
    with errors_in_one_line():
        main(arguments.folder, arguments.out, arguments.runs)
