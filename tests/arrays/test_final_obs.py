"""The object-array form of ``final_obs``, against Gymnasium's own way to split a batch."""

import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from gymvec_compat.arrays.final_obs import from_object_array, split_rows, to_object_array
from gymvec_compat.arrays.rows import take_rows
from gymvec_compat.arrays.transfer import from_numpy, to_numpy
from gymvec_compat.arrays.trees import tree_leaves, tree_map
from tests.helpers import assert_same

SPACE = spaces.Dict(
    pose=spaces.Box(-1, 1, (2, 3)),
    more=spaces.Tuple([spaces.Discrete(9), spaces.MultiBinary(2)]),
)


@pytest.mark.parametrize("rows", [[], [2], [0, 3]], ids=str)
@pytest.mark.parametrize("as_arrays", [False, True])
def test_rows_go_to_their_places_and_back(rows, as_arrays):
    batched = batch_space(SPACE, 4)
    batched.seed(0)
    sample = batched.sample()
    batch, ids = tree_map(from_numpy, sample), torch.tensor(rows, dtype=torch.long)
    taken = take_rows(batch, ids)

    objects = to_object_array(4, ids, tree_map(to_numpy, taken) if as_arrays else taken)
    each = enumerate(iterate(batched, sample))
    assert_same(objects, [obs if row in rows else None for row, obs in each])
    stacked = from_object_array(objects, ids, batch)
    assert_same(stacked, taken)
    assert [leaf.dtype for leaf in tree_leaves(stacked)] == [x.dtype for x in tree_leaves(batch)]


def test_an_empty_group_is_in_every_row():
    rows = split_rows({"none": {}, "count": torch.arange(2)}, 2)
    assert_same(rows, [{"none": {}, "count": 0}, {"none": {}, "count": 1}])
