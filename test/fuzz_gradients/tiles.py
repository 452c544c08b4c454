"""NumPy arrays whose dimensions have names, in float64. They share nothing with the compiler."""

import string
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Tile:
    array: np.ndarray
    dims: tuple[str, ...] = ()

    def along(self, dims):
        """Its array with those axes, of length 1 where it lacks one."""
        order = [self.dims.index(dim) for dim in dims if dim in self.dims]
        return np.expand_dims(
            np.transpose(self.array, order), [i for i, dim in enumerate(dims) if dim not in self.dims]
        )


def dims_of(*tiles):
    return tuple(sorted({dim for tile in tiles for dim in tile.dims}))


def apply(function, *tiles):
    dims = dims_of(*tiles)
    return Tile(np.asarray(function(*(tile.along(dims) for tile in tiles))), dims)


def reduce(function, tile, dims):
    result = function(tile.array, axis=tuple(tile.dims.index(dim) for dim in dims))
    return Tile(np.asarray(result), tuple(dim for dim in tile.dims if dim not in dims))


def scan(function, tile, dim):
    return Tile(function.accumulate(tile.array, axis=tile.dims.index(dim)), tile.dims)


def product(a, b, over):
    kept = tuple(dim for dim in dims_of(a, b) if dim not in over)
    letters = dict(zip(dims_of(a, b), string.ascii_letters, strict=False))
    left, right, result = ("".join(letters[dim] for dim in dims) for dims in (a.dims, b.dims, kept))
    return Tile(np.einsum(f"{left},{right}->{result}", a.array, b.array), kept)


def position(dim, extent):
    return Tile(np.arange(extent), (dim,))


def places(tile, subscripts, dims):
    """An index array for each axis of the tile, with the axes `dims`, and where they are all inside it."""
    axes = zip(tile.dims, tile.array.shape, strict=True)
    indices = np.broadcast_arrays(*(subscripts.get(dim, position(dim, n)).along(dims) for dim, n in axes))
    return indices, np.all([(i >= 0) & (i < n) for i, n in zip(indices, tile.array.shape, strict=True)], axis=0)


def spanned(tile, subscripts):
    return tuple(sorted({*dims_of(*subscripts.values()), *(dim for dim in tile.dims if dim not in subscripts)}))


def gather(tile, subscripts, otherwise):
    dims = spanned(tile, subscripts)
    indices, inside = places(tile, subscripts, dims)
    read = Tile(tile.array[tuple(np.where(inside, i, 0) for i in indices)], dims)
    return apply(np.where, Tile(inside, dims), read, otherwise)


def scatter(tile, subscripts, value, condition, adds):
    """The tile after a write."""
    dims = spanned(tile, subscripts)
    indices, inside = places(tile, subscripts, dims) if tile.dims else ([], np.True_)
    lands = inside & condition.along(dims)
    result = tile.array.copy()
    if not tile.dims:
        return Tile(np.where(lands, value.array + adds * result, result))
    place, data = tuple(i[lands] for i in indices), np.broadcast_to(value.along(dims), lands.shape)[lands]
    if adds:
        np.add.at(result, place, data)
    else:
        result[place] = data
    return Tile(result, tile.dims)
