"""Frames in .npy, .npz, MATLAB and TIFF files: the same shots, or a plain refusal that lists the choices."""

import pickle
import re
import shlex
import tracemalloc
from argparse import Namespace
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image
from support import BEAMLINE, assert_same_rows, command, femtopixar, read_result, refusal, write_frames

import femtopixar_psana as fp
from femtopixar_psana.cli.common import job_name
from femtopixar_psana.parallel.world import World
from femtopixar_psana.sources.opening import open_source
from femtopixar_psana.sources.source import Request

SCALES = {"fs_per_px": "1", "mev_per_px": "-0.5", "charge_pc": "250"}
OPTIONS = [word for pair in SCALES.items() for word in ("--use", "=".join(pair))]
COUNT = 20  # enough to be the side of a frame
OF_HDF5 = "fs_per_px", "mev_per_px", "charge_pc", "gem_uj", "beam_energy_mev", "timestamp"


@pytest.fixture(scope="module")
def shots():
    return [shot for shot, _ in fp.simulate(BEAMLINE, COUNT, seed=4)]


@pytest.fixture(scope="module")
def frames(shots):
    return np.array([shot.image for shot in shots])


def last(frames):
    return np.moveaxis(frames, 0, -1)


def cells(values):
    result = np.empty(len(values), object)
    for number, value in enumerate(values):
        result[number] = value
    return result


def structs(**fields):
    result = np.empty(len(next(iter(fields.values()))), [(name, object) for name in fields])
    for name, values in fields.items():
        result[name] = cells(values)
    return result


def save_v7(path, variables):
    scipy.io.savemat(path, variables, do_compression=True)


def save_v73(path, variables):
    """As MATLAB lays it out: axes reversed, the elements of cells and struct arrays behind references."""

    def marked(item, kind):
        item.attrs["MATLAB_class"] = np.bytes_(kind)
        return item

    def references(group, name, values):
        stored = file.require_group("#refs#")
        items = [put(stored, f"r{next(numbers)}", value).ref for value in values.T.ravel()]
        return group.create_dataset(name, data=np.reshape(items, values.T.shape), dtype=h5py.ref_dtype)

    def put(group, name, value):
        if isinstance(value, dict):
            for field, each in value.items():
                put(marked(group.require_group(name), "struct"), field, each)
            return group[name]
        if isinstance(value, str):
            return marked(group.create_dataset(name, data=np.uint16([[ord(c)] for c in value])), "char")
        value = np.atleast_2d(value)
        if not value.size:
            item = marked(group.create_dataset(name, data=np.uint64(value.shape)), "double")
            item.attrs["MATLAB_empty"] = np.uint8(1)
            return item
        if value.dtype.names:
            for field in value.dtype.names:
                references(marked(group.require_group(name), "struct"), field, value[field])
            return group[name]
        if value.dtype.hasobject:
            return marked(references(group, name, value), "cell")
        item = group.create_dataset(name, data=value.T, compression=1 if value.size > 1000 else None)
        return marked(item, "double" if value.dtype == float else value.dtype.name)

    numbers = iter(range(10**6))
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def page_by_page(path, frames, **options):
    with tifffile.TiffWriter(path) as file:
        for frame in frames:
            file.write(frame, **options)


def by_pillow(path, frames, **options):
    first, *others = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=others, **options)


def with_thumbnails(path, frames):
    with tifffile.TiffWriter(path) as file:
        for frame in frames:
            file.write(frame, metadata=None)
            file.write(frame[::4, ::4], subfiletype=1, metadata=None)


def tiff(**options):
    return lambda path, frames: tifffile.imwrite(path, frames, **options)


WRITERS = {
    "plain.npy": np.save,
    "fortran big-endian.npy": lambda path, frames: np.save(path, np.asfortranarray(frames, ">f4")),
    "spare axis.npy": lambda path, frames: np.save(path, frames[..., None]),
    "packed.npz": lambda path, frames: np.savez_compressed(path, frames=frames, note="text", gain=2),
    "v6.mat": lambda path, frames: scipy.io.savemat(path, {"frames": last(frames)}),
    "plain.TIF": tiff(),
    "imagej.tif": tiff(imagej=True, byteorder=">"),
    "imagej beyond 4 GB.tif": tiff(imagej=True, truncate=True, byteorder=">"),
    "one description.tif": tiff(truncate=True),
    "big.btf": tiff(bigtiff=True),
    "stack.ome.tif": tiff(ome=True),
    "deflate tiles.tiff": tiff(compression="zlib", tile=(64, 64), predictor=True),
    "packbits.tif": tiff(compression="packbits", metadata=None),
    "page by page.tif": page_by_page,
    "thumbnails.tif": with_thumbnails,
    "pillow.tif": by_pillow,
    "pillow lzw.tif": lambda path, frames: by_pillow(path, frames, compression="tiff_lzw"),
}
LAYOUTS = {
    "array": lambda frames: {"frames": last(frames), "note": "run 12", "nothing": np.zeros((0, 0))},
    "spare axis": lambda frames: {"frames": last(frames)[:, :, None]},
    "cell": lambda frames: {"frames": cells(frames)},
    "cell matrix": lambda frames: {"frames": cells(frames).reshape(4, -1, order="F")},
    "struct": lambda frames: {"data": {"camera": {"img": last(frames), "name": "xtcav"}}},
    "struct array": lambda frames: {"data": structs(img=frames, number=np.arange(len(frames)))},
    "cell of structs": lambda frames: {"data": cells([{"img": frame} for frame in frames])},
}
WRITERS |= {
    f"{name} {save.__name__}.mat": lambda path, frames, save=save, layout=layout: save(path, layout(frames))
    for name, layout in LAYOUTS.items()
    for save in (save_v7, save_v73)
}
both_versions = pytest.mark.parametrize("save", [save_v7, save_v73])


def written(folder, name, frames):
    WRITERS[name](folder / name, frames)
    return folder / name


def read(path, max_shots=None, **use):
    return list(fp.read_shots(path, max_shots, use=SCALES | use))


def assert_frames(shots, frames):
    np.testing.assert_array_equal([shot.image for shot in shots], frames)


def offered(path, **use):
    """The options that the refusal lists, as a shell would read them."""
    with pytest.raises(fp.InputError) as caught:
        read(path, **use)
    lines = re.findall(r"^ +--use .*?(?=  )", str(caught.value), re.MULTILINE)
    return [dict([shlex.split(line)[1].split("=")]) for line in lines]


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_frames_as_they_were(frames, tmp_path, name):
    shots = read(path := written(tmp_path, name, frames))
    assert_frames(shots, frames)
    assert [(s.timestamp, s.fs_per_px, s.mev_per_px, s.charge_pc, s.dark_subtracted) for s in shots] == [
        (number, 1, -0.5, 250, False) for number in range(COUNT)
    ]
    assert_frames(read(path, 3), frames[:3])


@pytest.mark.parametrize("count", [1, 3, 4])
@pytest.mark.parametrize("name", ["plain.npy", "array save_v7.mat", "cell save_v73.mat", "pillow.tif"])
def test_very_few_frames(frames, tmp_path, name, count):
    assert_frames(read(written(tmp_path, name, frames[:count])), frames[:count])


def test_frames_that_tifffile_stored_as_colours_are_frames_but_a_colour_picture_is_not(frames, tmp_path):
    tifffile.imwrite(path := tmp_path / "three.tif", frames[:3], photometric="rgb", planarconfig="separate")
    assert_frames(read(path), frames[:3])
    Image.new("RGB", (40, 30)).save(path)
    with pytest.raises(fp.InputError, match="colour"):
        read(path)


def test_a_file_that_matlab_wrote_has_the_same_array_in_both_versions():
    from femtopixar_psana.sources.stacks.opening import open_contents

    folder = Path(scipy.io.matlab.__file__).parent / "tests" / "data"
    for name in ("testhdf5_7.4_GLNX86.mat", "testdouble_7.4_GLNX86.mat"):
        with open_contents(folder / name) as contents:
            np.testing.assert_allclose(contents.arrays["testdouble"][:, :], [np.arange(9) * np.pi / 4])


@pytest.mark.parametrize("subtracted", [False, True])
@pytest.mark.parametrize("name", ["plain.npy", "array save_v7.mat", "array save_v73.mat"])
def test_shots_at_the_unusual_end_are_asked_about(frames, tmp_path, name, subtracted):
    frames = frames - np.median(frames) * subtracted
    frames[::7] = frames.min(axis=0)  # dropped shots
    path = written(tmp_path, name, last(frames) if name.endswith("npy") else np.moveaxis(frames, -1, 0))
    usual, other = offered(path)
    assert_frames(read(path, **other), frames)
    assert len(read(path, **usual)) in frames.shape[1:]


@pytest.mark.parametrize("name", ["plain.npy", "array save_v7.mat"])
def test_no_question_is_asked_of_a_dark_or_of_a_beam_that_comes_and_goes(frames, tmp_path, name):
    dark = np.array([shot.image for shot in fp.simulate_dark(BEAMLINE, COUNT, 1)])
    jitter = np.random.default_rng(0).normal(0, 3, (COUNT, 1, 1))
    fading = dark + (frames - 40.0) * np.linspace(1, 0, COUNT)[:, None, None]
    for each in (dark, dark + jitter, np.concatenate([dark, frames]), fading, frames * np.nan, frames * 0):
        assert_frames(read(written(tmp_path, name, each)), each)


def test_the_limits_or_the_beam_data_settle_the_axes(frames, tmp_path):
    assert_frames(read(written(tmp_path, "plain.npy", last(frames[:5]))), frames[:5])
    save_v7(path := tmp_path / "from python.mat", {"frames": frames, "gem_uj": np.arange(COUNT)})
    assert_frames(read(path), frames)


@pytest.mark.parametrize("axes", ["time,energy,shots", "Energy, Shots, Time", "shots,time,energy"])
def test_any_order_of_axes_can_be_named(frames, tmp_path, axes):
    stored = frames.transpose(
        [("shots", "energy", "time").index(a) for a in axes.lower().replace(" ", "").split(",")]
    )
    assert_frames(read(written(tmp_path, "plain.npy", stored), axes=axes), frames)
    assert_frames(
        read(write_frames(tmp_path / "f.h5", [], **dict.fromkeys(OF_HDF5), image=stored), axes=axes), frames
    )


@both_versions
def test_several_arrays_are_listed_and_each_option_picks_its_own(frames, tmp_path, save):
    variables = {
        "a": frames[0],
        "b": {"on": last(frames[1:4])},
        "c": cells([last(frames[4:6]), last(frames[6:])]),
    }
    save(path := tmp_path / "all.mat", variables | {"charge": np.ones(COUNT)})
    choices = offered(path)
    assert [each["camera"] for each in choices] == ["a", "b.on", "c{1}", "c{2}"]
    assert_frames([shot for use in choices for shot in read(path, **use)], frames)
    assert offered(path, camera="typo") == choices


@pytest.mark.parametrize("name", ["12:30.npz", "all.h5"])
def test_each_source_can_name_its_own_array_and_is_its_own_job(frames, tmp_path, name):
    arrays, path = {"runs/off": frames[:5], "runs/on": frames[5:]}, tmp_path / name
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    jobs = set()
    for array, expected in arrays.items():
        source = open_source(f"{path}:{array}", World(), Request(use=SCALES | {"camera": "runs/on"}))
        assert_frames(source.shots(), expected)
        assert source.files == [path]
        jobs.add(job_name(Namespace(command="analyze", max_shots=None, use=[]), [source], None))
    assert len(jobs) == 2 and len(offered(f"{path}:typo")) == 2


def test_an_hdf5_file_of_another_layout_lists_its_arrays(frames, tmp_path):
    with h5py.File(path := tmp_path / "other.nxs", "w") as file:
        file.update({"entry/my camera/data": frames, "entry/bpm": np.arange(COUNT), "entry/title": "text"})
    (use,) = offered(path)
    (charge,) = offered(path, **use, charge_pc="typo")
    shots = read(path, **use, **charge)
    assert_frames(shots, frames)
    assert [shot.charge_pc for shot in shots] == list(range(COUNT))


def test_a_tiff_of_several_stacks_lists_them(frames, tmp_path):
    tifffile.imwrite(path := tmp_path / "f.tif", frames.reshape(-1, 2, *frames.shape[1:]), imagej=True)
    for use, expected in zip(offered(path), (frames, frames[::2], frames[1::2])):
        assert_frames(read(path, **use), expected)
    with tifffile.TiffWriter(path) as file:
        file.write(frames[:6])
        file.write(frames[6:])
    assert [len(read(path, **use)) for use in offered(path)] == [COUNT, 6, COUNT - 6]
    page_by_page(path, [frames[0], frames[1, :10], frames[2]])
    alike, _ = offered(path)
    assert_frames(read(path, **alike), frames[[0, 2]])


@both_versions
def test_beam_data_in_the_file_are_found_or_named_and_an_empty_cell_has_no_frame(shots, tmp_path, save):
    images, charges = [shot.image for shot in shots[:4]], [250.0, 251.0, [], 253.0]
    images[1] = []
    data = structs(img=images, charge_pc=charges, gas=[5, 6, 7, 8], step=[0, 0, 1, 1], foil=[0.5, 0.5, 2, 2])
    save(
        path := tmp_path / "run.mat", {"data": data, "fs_per_px": 0.9, "dark_subtracted": 1, "timestamp": 0.5}
    )
    use = {"mev_per_px": "0.5", "gem": "data.gas", "scan": "data.foil"}
    with pytest.raises(fp.InputError, match="--use timestamp=none"):
        fp.read_shots(path, use=use)
    source = open_source(str(path), World(), Request(use=use | {"timestamp": "none"}))
    found = list(source.shots())
    assert [shot.image is None for shot in found] == [False, True, False, False]
    np.testing.assert_equal(
        [(s.charge_pc, s.gem_uj, s.step, s.fs_per_px, s.dark_subtracted) for s in found],
        [(250, 5, 0, 0.9, 1), (251, 6, 0, 0.9, 1), (np.nan, 7, 1, 0.9, 1), (253, 8, 1, 0.9, 1)],
    )
    assert source.steps == {0: {"data.foil": 0.5}, 1: {"data.foil": 2}}
    assert source.read_from["charge_pc"] == "data.charge_pc"


@pytest.mark.parametrize("name", ["plain.npy", "f.h5"])
def test_the_head_and_a_subtracted_dark_can_be_given(shots, frames, tmp_path, name):
    path = write_frames(tmp_path / name, shots) if name == "f.h5" else written(tmp_path, name, frames)
    plain = open_source(str(path), World(), Request(use=SCALES))
    told = open_source(str(path), World(), Request(use=SCALES | {"head": "Negative", "dark_subtracted": "1"}))
    assert (plain.head, plain.needs_dark, told.head, told.needs_dark) == ("unknown", True, "negative", False)
    assert next(told.shots()).dark_subtracted


@pytest.mark.parametrize(
    ("use", "message"),
    [
        ({"head": "left"}, "negative, positive or unknown"),
        ({"dark_subtracted": "perhaps"}, "0 or 1"),
        ({"axes": "x,y,z"}, "give shots,energy,time"),
        ({"axes": "shots,time,time"}, "give shots,energy,time"),
        ({"charge_pc": "250 pC"}, "must be a number"),
        ({"charge_pc": "array"}, "there are 20 frames"),
        ({"streak": "80"}, "does not apply"),
    ],
)
def test_a_bad_option_is_named(frames, tmp_path, use, message):
    with pytest.raises(fp.InputError, match=message):
        read(written(tmp_path, "plain.npy", frames), **use)


def test_all_missing_scales_are_asked_for_at_once(frames, tmp_path):
    with pytest.raises(fp.InputError, match="fs_per_px=VALUE --use mev_per_px=VALUE --use charge_pc=VALUE"):
        fp.read_shots(written(tmp_path, "plain.npy", frames))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.zeros(500), "three axes"),
        (np.zeros((2, 3, 20, 20)), "three axes"),
        (np.zeros((5, 8, 8)), "limits"),
        (np.zeros((2, 20, 20), complex), "integers or floats"),
        (np.zeros((2, 20, 20), "U1"), "integers or floats"),
    ],
)
def test_an_array_that_cannot_be_frames(tmp_path, values, message):
    with pytest.raises(fp.InputError, match=message):
        read(written(tmp_path, "plain.npy", values))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_no_pickle_is_loaded(frames, tmp_path):
    trap = cells([Trap(mark := tmp_path / "ran")])
    np.save(tmp_path / "objects.npy", trap)
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(trap))
    np.savez(tmp_path / "mixed.npz", frames=frames, settings=trap)
    with pytest.raises(fp.InputError, match="never loaded"):
        read(tmp_path / "objects.npy")
    with pytest.raises(fp.InputError, match="cannot read"):
        read(tmp_path / "pickle.npy")
    assert_frames(read(tmp_path / "mixed.npz"), frames)
    assert not mark.exists()


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_is_cut_short_is_refused_unless_it_still_has_every_frame(frames, tmp_path, name):
    small = frames[:8, 112:144, 128:168]
    content, refused = (path := written(tmp_path, name, small)).read_bytes(), 0
    sizes = [
        0,
        5,
        *np.linspace(100, len(content) - 1, 4 if re.search(r"v[67]\.mat", name) else 30).astype(int),
    ]
    for size in sizes:
        path.write_bytes(content[:size])
        try:
            assert_frames(read(path), small)
        except fp.InputError as error:
            refused += str(path) in str(error)
    assert refused >= 0.9 * len(sizes) - 1


@pytest.mark.parametrize("name", ["packed.npz", "struct array save_v7.mat", "deflate tiles.tiff"])
def test_a_changed_byte_among_packed_frames_is_found(frames, tmp_path, name):
    content = bytearray((path := written(tmp_path, name, frames[:6])).read_bytes())
    content[len(content) * 4 // 7] ^= 4
    path.write_bytes(content)
    with pytest.raises(fp.InputError, match="damaged"):
        read(path)


def test_damage_that_would_crash_scipy_is_refused(frames, tmp_path):
    content = bytearray((path := written(tmp_path, "v6.mat", frames[:2])).read_bytes())
    content[content.index(b"frames") + 8] = 0  # the type of its values
    path.write_bytes(content)
    with pytest.raises(fp.InputError, match="damaged"):
        read(path)


@pytest.mark.parametrize("name", ["plain.npy", "array save_v73.mat", "big.btf", "imagej beyond 4 GB.tif"])
def test_a_large_file_is_not_held_whole(frames, tmp_path, name):
    many = np.tile(frames // 64, (25, 1, 1))
    path = written(tmp_path, name, many)
    tracemalloc.start()
    count = sum(1 for _ in fp.read_shots(path, use=SCALES))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == len(many) and peak < many.nbytes * 0.6


def test_a_file_that_was_replaced_after_opening_is_refused(frames, tmp_path):
    shots = fp.read_shots(written(tmp_path, "plain.npy", frames), use=SCALES)
    written(tmp_path, "plain.npy", frames[:5])
    with pytest.raises(fp.InputError, match="has changed"):
        next(shots)


def test_every_command_takes_them(model_file, off_shots, scored, tmp_path, capsys):
    use = "--use", "fs_per_px=1", "--use", "mev_per_px=0.5", "--use", "charge_pc=250"
    dark, off, on = (
        written(tmp_path, name, np.array([shot.image for shot in shots]))
        for name, shots in (
            ("pillow lzw.tif", fp.simulate_dark(BEAMLINE, 30, 1)),
            ("array save_v73.mat", off_shots[:30]),
            ("plain.npy", scored[0][:30]),
        )
    )
    command("dark", dark, "-o", dark_file := tmp_path / "dark.h5")
    command("train", off, "--dark", dark_file, "--min-shots", 20, *use, "-o", tmp_path / "model.h5")
    assert fp.load_model(tmp_path / "model.h5").info["training_shots"] >= 28
    command("check", on, "--model", model_file, *use)
    command("analyze", on, "--model", model_file, *use, "--use", "head=positive", "-o", tmp_path / "r.h5")
    result = fp.load(tmp_path / "r.h5")
    assert result.head == "positive" and result.good.sum() >= 28
    assert np.nanstd(result["pulse_energy_uj"] - scored[1][:30]) < 3.5
    command("show", result.path, "--index", 0, "-o", tmp_path / "shot.png")
    assert (tmp_path / "shot.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(fp.InputError, match="also an input"):
        command("analyze", on, "--model", model_file, *use, "-o", on, "--overwrite")


@pytest.mark.mpi
@pytest.mark.slow
@pytest.mark.parametrize("name", ["plain.npy", "cell save_v7.mat", "array save_v73.mat", "pillow lzw.tif"])
def test_ranks_share_them(model, model_file, frames, tmp_path, name):
    path, use = written(tmp_path, name, frames), [word.replace("=-", "=") for word in OPTIONS]
    femtopixar("analyze", path, "--model", model_file, *use, "-o", tmp_path / "r.h5", ranks=3)
    expected = fp.analyze([fp.Shot(f, 1, 0.5, 250, timestamp=n) for n, f in enumerate(frames)], model)
    assert (expected["status"] == 0).sum() >= COUNT - 1
    assert_same_rows(read_result(tmp_path / "r.h5"), expected)


@pytest.mark.mpi
def test_ranks_say_once_that_a_file_is_cut_short(frames, tmp_path):
    path = written(tmp_path, "pillow.tif", frames)
    path.write_bytes(path.read_bytes()[:-200_000])
    message = refusal("dark", path, "-o", tmp_path / "dark.h5", ranks=2)
    ours = message.split("-" * 40)[0]  # Open MPI adds a notice of its own, between rules
    assert len(ours.splitlines()) == 1 and "cut short" in ours and message.count("cut short") == 1
