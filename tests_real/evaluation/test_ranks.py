"""What ranks exchange, and that they can leave their group right afterwards."""

from gymvec_compat.evaluation.ranks import join_ranks
from tests.two_ranks import on_two_ranks


def gather_and_leave(rank, folder):
    for size in range(200):
        values = [None, "é" * size]
        with join_ranks(share=True) as ranks:
            assert ranks.gather(values[rank]) == values


def test_ranks_gather_values_of_any_size_and_leave_without_hanging(tmp_path):
    on_two_ranks(gather_and_leave, tmp_path)
