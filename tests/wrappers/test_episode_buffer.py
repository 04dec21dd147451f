"""The recorder's memory. What it writes is tested against Minari, in tests_real."""

import numpy as np

from gymvec_compat.wrappers.episode_buffer import EpisodeBuffer


def test_rows_read_back_what_they_wrote_in_memory_that_follows_what_is_in_flight():
    rows, steps, rng = 50, 3000, np.random.default_rng(0)
    buffer, lists = EpisodeBuffer(rows, [((), np.int64)]), [[] for _ in range(rows)]
    for step in range(steps):
        values = step * rows + np.arange(rows)
        buffer.columns[0][buffer.cursors] = values
        for row in range(rows):
            lists[row].append(values[row])
        # Row 0 runs to the very end, so a buffer of rows by steps would hold everything.
        ended = np.flatnonzero(rng.random(rows - 1) < 0.02) + 1 if step < steps - 1 else [0]
        for row in ended:
            assert buffer.read(row)[0].tolist() == lists[row]
            lists[row] = []
        buffer.advance()
        buffer.clear(np.array(ended))
    assert len(buffer.columns[0]) < rows * steps / 10
