import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

from tests.support import oracle
from tilesim import layouts
from tilesim.layouts.picture import MOST_COLUMNS, MOST_ROWS, picture


@pytest.mark.parametrize("most", [3, 30])
def test_pictures_agree_with_the_oracle(most):
    rng = np.random.default_rng(most)
    for _ in range(40):
        layout = oracle.random_layout(rng, oracle.random_shape(rng, most), 9)
        layout = layout.slice(oracle.random_slices(rng, layout.shape))
        drawn, owners = picture(layout), oracle.owners(layout)
        shown = owners if most == 3 else owners[np.ix_(*drawn.indices)]
        assert drawn.tiles.ravel().tolist() == shown.ravel().tolist()


def test_a_huge_tensor_on_the_most_tiles_is_sampled_all_over():
    drawn = picture(layouts.blocked((2**20, 2**20), (256, 256)))
    rows, columns = (indices // 4096 for indices in drawn.indices)
    assert drawn.tiles.shape == (MOST_ROWS, MOST_COLUMNS)
    assert (drawn.tiles == 256 * rows[:, None] + columns).all()
    assert rows[0] < 4 and rows[-1] > 251 and columns[0] < 4 and columns[-1] > 251


@pytest.mark.parametrize("shape", [(2**40,), (2,) * 16, (5,) * 16, (1, 2**30, 3), (7, 11, 13, 17)])
def test_any_shape_gives_a_small_picture(shape):
    rows, columns = picture(layouts.linear(shape, 4)).tiles.shape
    assert 1 <= rows <= MOST_ROWS and 1 <= columns <= MOST_COLUMNS


def test_sampling_does_not_fall_in_step_with_a_cyclic_layout():
    size = 4 * MOST_COLUMNS
    cyclic = [[(i, i + 1) for i in range(tile, size, 4)] for tile in range(4)]
    assert set(picture(layouts.from_intervals((size,), cyclic)).tiles.ravel()) == {0, 1, 2, 3}


def notebook_pixels(layout):
    png = base64.b64decode(re.search('base64,([^"]+)"', layout._repr_html_())[1])
    return np.asarray(Image.open(io.BytesIO(png)))


def test_a_notebook_picture_gives_each_tile_its_own_colour():
    layout = layouts.linear((9, 14), 6, grain=5).transpose()
    colours = notebook_pixels(layout).view(np.uint32)[..., 0].ravel()
    owners = oracle.owners(layout).ravel()
    assert ((colours[:, None] == colours) == (owners[:, None] == owners)).all()


def test_elements_on_no_tile_are_transparent():
    layout = layouts.linear((3,), 2).unslice([slice(None, None, 2)], (6,))
    assert notebook_pixels(layout)[..., 3].ravel().tolist() == [255, 0] * 3


def test_scalars_and_empty_tensors_show_in_a_notebook():
    assert notebook_pixels(layouts.linear((), 1)).shape == (1, 1, 4)
    assert "The tensor is empty." in layouts.linear((3, 0), 4)._repr_html_()
