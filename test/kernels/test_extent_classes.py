"""Just in time, a whole dimension is compiled for a class of extents."""

import re

import pytest
from harness import EXAMPLES

SOFTMAX = EXAMPLES / "maths/any_softmax.tkw"
FLAGS = ["--data", "normal", "--stats", "-D", "schedule.exact_widths=0"]


@pytest.mark.parametrize("width", [3, 100, 255, 257, 505, 506, 1032, 2041, 2047])
def test_a_width_at_the_edge_of_its_class(hopper, width):
    hopper.check(SOFTMAX, sizes={"M": 9, "N": width}, flags=FLAGS)


def test_misaligned_rows_move_in_as_few_vectors_as_if_their_width_were_known(hopper):
    def accesses(**options):
        hopper.check(SOFTMAX, sizes={"M": 9, "N": 5001}, flags=FLAGS, **options)
        return re.search(r"global accesses: (\d+)", hopper.output)[1]

    assert accesses() == accesses(defines={"N": 5001})
