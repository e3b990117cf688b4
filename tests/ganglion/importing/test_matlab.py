from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat

from retina_cli import RetinaError
from retina_cli.core.reading.arrays import open_array
from retina_cli.ganglion.importing.clock import Clock
from retina_cli.ganglion.importing.formats.arrays import read_spikes, read_times

SECONDS = Clock("--spike-unit", "s", None)
MOVIE = np.arange(24.0).reshape(2, 3, 4)
TRAINS = [np.array([0.5, 1.5, 2.25]), np.empty(0), np.array([0.75]), np.array([0.1, 0.2])]
TABLE = np.array([[10, 0.3], [2, 0.5], [10, 0.1], [2, 0.7]])
CLASSES = {"float64": "double", "bool": "logical", "complex128": "double"}


def cell(items, shape=(1, -1)):
    cells = np.empty(len(items), object)
    for place, item in enumerate(items):
        cells[place] = item
    return cells.reshape(shape)


def write_73(group, name, value):
    """The layout in which MATLAB's save -v7.3 stores each kind of value."""

    def refer(values):
        store, references = group.file.require_group("#refs#"), []
        for item in values.T.flat:
            references.append(write_73(store.create_group(str(len(store))), "v", item).ref)
        return np.array(references, h5py.ref_dtype).reshape(values.T.shape)

    if isinstance(value, dict):
        node, kind = group.create_group(name), "struct"
        for field, item in value.items():
            write_73(node, field, item)
    elif isinstance(value, str):
        node, kind = group.create_dataset(name, data=np.uint16([[ord(c)] for c in value])), "char"
    elif sparse.issparse(value):
        node, kind = group.create_group(name), CLASSES[value.dtype.name]
        node.attrs["MATLAB_sparse"], node["jc"] = value.shape[0], value.indptr.astype("u8")
        if value.nnz:
            node["ir"] = value.indices.astype("u8")
            node["data"] = value.data.astype("u1" if kind == "logical" else "f8")
    elif value.dtype.names:
        node, kind = group.create_group(name), "struct"
        for field in value.dtype.names:
            node[field] = refer(value[field])
    elif value.dtype == object:
        node, kind = group.create_dataset(name, data=refer(value)), "cell"
    elif not value.size:
        node, kind = group.create_dataset(name, data=np.uint64([0, 0])), "canonical empty"
        node.attrs["MATLAB_empty"] = np.uint8(1)
    else:
        kind, data = CLASSES.get(value.dtype.name, value.dtype.name), np.atleast_2d(value).T
        stored = {"b": data.astype, "c": data.view}.get(value.dtype.kind)
        data = stored("u1" if kind == "logical" else "f8,f8") if stored else data
        node = group.create_dataset(name, data=data)
    node.attrs["MATLAB_class"] = np.bytes_(kind)
    return node


@pytest.fixture(params=["5", "7.3"])
def save(request):
    def save(**variables):
        if request.param == "5":
            return savemat("a.mat", variables, do_compression=True)
        with h5py.File("a.mat", "w", userblock_size=512) as file:
            for name, value in variables.items():
                write_73(file, name, value)
        with Path("a.mat").open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")

    return save


def trains_of(source):
    return {name: list(train) for name, train in read_spikes(source, SECONDS).times.items()}


def numbered(first):
    return {str(number): list(train) for number, train in enumerate(TRAINS, first)}


@pytest.mark.parametrize("key", ["lab/rig/movie", "lab.rig.movie", "lab/rig"])
def test_structs_keep_matlab_axes(save, key):
    save(lab={"rig": {"movie": MOVIE}, "who": "me", "phase": np.array([1j])})
    np.testing.assert_array_equal(open_array(f"a.mat:{key}")[:], MOVIE, strict=True)
    np.testing.assert_array_equal(open_array(f"a.mat:{key}")[1, :, 1:3], MOVIE[1, :, 1:3])


def test_classes_are_kept(save):
    save(mask=MOVIE > 5, bytes=MOVIE.astype("u1"))
    np.testing.assert_array_equal(open_array("a.mat:mask")[:], MOVIE > 5, strict=True)
    assert open_array("a.mat:bytes").dtype == np.uint8


def test_doubles_stored_as_bytes_are_doubles():
    savemat("a.mat", {"x": MOVIE.astype("u1")})
    raw = bytearray(Path("a.mat").read_bytes())
    raw[144] = 6  # The code of the class double.
    Path("a.mat").write_bytes(raw)
    np.testing.assert_array_equal(open_array("a.mat")[:], MOVIE, strict=True)


def test_version_4():
    savemat("a.mat", {"x": MOVIE[0]}, format="4")
    np.testing.assert_array_equal(open_array("a.mat")[:], MOVIE[0])


@pytest.mark.parametrize("dense", [MOVIE[0] % 3, MOVIE[0].T > 6, np.zeros((3, 2))])
def test_sparse_arrays(save, dense):
    save(counts=sparse.csc_array(dense))
    for index in (slice(None), 1, (slice(1, 3), 1), (2, 1)):
        np.testing.assert_array_equal(open_array("a.mat")[index], dense[index], strict=True)


def test_a_sparse_array_is_not_made_dense_whole(save):
    save(counts=sparse.csc_array(([3.0], ([7], [5])), shape=(10**6, 10**5)))
    assert open_array("a.mat")[6:8, 5].tolist() == [0, 3]


def test_trials_are_stacked(save):
    save(trials=cell([MOVIE, -MOVIE]), times=cell([np.c_[[1.0, 2, 3]], np.c_[[5.0, 6, 7]]]))
    np.testing.assert_array_equal(open_array("a.mat:trials")[:], [MOVIE, -MOVIE])
    np.testing.assert_array_equal(open_array("a.mat:trials{2}")[:], -MOVIE)
    assert read_times("a.mat:times", SECONDS).tolist() == [[1, 2, 3], [5, 6, 7]]
    assert read_times("a.mat:times{1}", SECONDS).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("who", "is text"),
        ("phase", "is complex"),
        ("uneven", r"different shapes: \(2, 3, 4\), \(3, 4\)"),
        ("uneven{3}", "outside a cell array"),
        ("lab/film", "It holds: lab/movie"),
        ("lab/movie/x", "lab/movie is an array"),
    ],
)
def test_what_is_no_array_is_refused(save, key, cause):
    save(who="me", phase=np.array([1j]), uneven=cell([MOVIE, MOVIE[0]]), lab={"movie": MOVIE})
    with pytest.raises(RetinaError, match=cause):
        open_array(f"a.mat:{key}")


@pytest.mark.parametrize("outer", [(1, -1), (-1, 1)])
@pytest.mark.parametrize("inner", [(1, -1), (-1, 1)])
def test_a_cell_array_of_spikes(save, outer, inner):
    save(lab={"times": cell([train.reshape(inner) for train in TRAINS], outer)})
    assert trains_of("a.mat:lab/times") == trains_of("a.mat") == numbered(1)


def test_a_field_of_every_unit(save):
    units = np.empty((1, 4), [("times", object), ("label", object)])
    units["times"], units["label"] = cell(TRAINS), "good"
    save(units=units, boxed=cell([{"times": train} for train in TRAINS]))
    assert trains_of("a.mat:units/times") == trains_of("a.mat:boxed.times") == numbered(1)
    assert trains_of("a.mat:units(3).times") == {"0": [0.75]}
    with pytest.raises(RetinaError, match=r"Add a field to the key.*times"):
        trains_of("a.mat:units")


def test_a_grid_of_cells_needs_a_row_or_column(save):
    save(grid=cell(TRAINS, (2, 2)))
    assert trains_of("a.mat:grid{:,1}") == {"1": [0.5, 1.5, 2.25], "2": [0.75]}
    with pytest.raises(RetinaError, match="2x2 cell array"):
        trains_of("a.mat:grid")


def test_a_vector_for_each_cell():
    named = dict(zip(["u10", "u2", "u3", "u4"], TRAINS, strict=True))
    np.savez("a.npz", **named)
    with h5py.File("a.h5", "w") as file:
        ragged = file.create_dataset("ragged", (4,), h5py.vlen_dtype(float))
        for row, (name, train) in enumerate(named.items()):
            file[f"flat/{name}"] = file[f"deep/{name}/times"] = ragged[row] = train
            file[f"deep/{name}/amplitudes"] = train
    for source in ("a.npz", "a.h5:flat", "a.h5:deep/*/times", named):
        assert trains_of(source) == {name: list(train) for name, train in named.items()}
        assert list(trains_of(source)) == ["u2", "u3", "u4", "u10"]
    assert trains_of("a.h5:ragged") == trains_of(TRAINS) == trains_of(cell(TRAINS)) == numbered(0)
    with pytest.raises(RetinaError, match=r"GROUP/\*/KEY"):
        trains_of("a.h5:deep")


def test_vectors_that_are_not_cells():
    np.savez("pair.npz", spike_times=TABLE[:, 1], spike_clusters=TABLE[:, 0])
    np.savez("ends.npz", spike_times=np.concatenate(TRAINS), spike_times_index=[3, 3, 4, 6])
    np.savez("mixed.npz", cell1=TRAINS[0], frame_times=TRAINS[3])
    assert trains_of("pair.npz") == trains_of(TABLE)
    assert trains_of("ends.npz") == numbered(0)
    with pytest.raises(RetinaError, match="Name the spikes"):
        trains_of("mixed.npz")


@pytest.mark.parametrize("table", [TABLE, TABLE.T, TABLE[:, ::-1], TABLE.tolist()])
def test_tables_of_cell_and_time(table):
    assert trains_of(table) == {"2": [0.5, 0.7], "10": [0.1, 0.3]}


@pytest.mark.parametrize("shape", [(3,), (3, 1), (1, 3)])
def test_one_cell(shape):
    assert trains_of(TRAINS[0].reshape(shape)) == {"0": [0.5, 1.5, 2.25]}


def test_padding_with_nan():
    padded = np.array([np.r_[train, [np.nan] * (3 - len(train))] for train in TRAINS])
    assert trains_of(padded) == trains_of(padded.T) == numbered(0)
    samples = np.array([[10, 30, 50], [20, 40, np.nan]])
    with pytest.raises(RetinaError, match="rows or columns"):
        trains_of(samples)


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (np.arange(12).reshape(3, 4) / 7, "which values are whose"),
        (np.arange(100).reshape(50, 2), "which values are whose"),
        (np.array([[1, 2], [1, 2]]) * [[1], [1.5]] + 0.1, "which values are whose"),
        (np.random.default_rng(0).poisson(1, (500, 2)), "--response"),
        (np.random.default_rng(0).poisson(1, 500), "--response"),
        (np.r_[TABLE, TABLE * [1, 2], [[2, np.nan]]], "time is NaN"),
        (MOVIE, "one vector of times"),
    ],
)
def test_unclear_matrices_are_refused(matrix, cause):
    with pytest.raises(RetinaError, match=cause):
        trains_of(matrix)
