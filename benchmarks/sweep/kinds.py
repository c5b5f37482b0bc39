"""How often each kind of job is drawn."""

from sweep import methods, one_table, single, stacks
from sweep.draws import Draw

ODDS = {
    stacks.tables: 26,
    stacks.matrices: 10,
    stacks.table_list: 4,
    stacks.spectra: 10,
    stacks.minka: 1,
    one_table.rolling: 7,
    one_table.expanding: 5,
    one_table.groups: 6,
    one_table.subsets: 5,
    one_table.bootstrap: 4,
    methods.projection: 8,
    methods.aligned: 1,
    methods.to_frame: 1,
    single.frame: 3,
    single.sparse: 2,
    single.stored: 2,
    single.estimator: 4,
    single.command: 1,
}


def job_for(seed, number):
    draw, makers = Draw(seed, number), {maker.__name__: maker for maker in ODDS}
    return makers[draw.pick(**{maker.__name__: odds for maker, odds in ODDS.items()})](draw)
