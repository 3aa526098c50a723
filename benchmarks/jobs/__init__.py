"""What is timed. A job is a function that yields rows as it measures them."""

from harness.rows import Job
from jobs.continuous import community, svi, tangrams
from jobs.corpora import corpora
from jobs.discrete import contexts, discount, grid, long, network, reduction
from jobs.draws import draws
from jobs.features import exact, populations, predict, presets, societies, tables
from jobs.fitting import fitting
from jobs.hierarchy import moved, sds
from jobs.lexicons import lexicons
from jobs.scaling import cores, scaling
from jobs.sizes import refusals, tenfold

_IN_ORDER = (
    *(reduction, discount, contexts, long, grid, network, community, moved, sds, svi, tangrams),
    *(presets, tables, exact, societies, populations, predict, lexicons),
    *(corpora, fitting, scaling, tenfold, refusals, cores, draws),
)
JOBS: dict[str, Job] = {job.__name__: job for job in _IN_ORDER}
