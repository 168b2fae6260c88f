"""Devices' files: made here from one simulation, and the public ones."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

import jaxeit as je
from jaxeit.io.devices import is_recording
from jaxeit.io.devices.belts import SHEFFIELD_GAINS

CHEST = je.chest_model(size=0.02)
FRAMES = np.outer(1 + np.arange(12) / 100, CHEST.model(CHEST.conductivity)).astype("<f4")
DRIVE, PROBE = CHEST.model.protocol.pairs.T


def goe(frames=FRAMES):
    return np.pad(frames, [(0, 0), (0, 48)]).astype("<f4").tobytes()


def sheffield():
    held = PROBE > DRIVE
    records = FRAMES[:, held] / SHEFFIELD_GAINS[(PROBE - DRIVE)[held] - 2]
    return np.r_[records[:1], records].astype("<f4").tobytes()


def draeger(version=51):
    header = (
        b"---Draeger EIT-Software V1.20---\nName : Jane Roe\nSystem Data\nFramerate [Hz]:    50\n"
    )
    values = np.pad(FRAMES.astype(float) / 0.00098242, [(0, 0), (1, 392)])
    start = np.array([version, 12 + len(header), 0], "<i4").tobytes() + header + bytes(8)
    return start + b"".join(row.tobytes() + bytes(687) for row in values)


FILES = {"Goe-MF II": (goe(), 1024), "Sheffield": (sheffield(), 416), "Dräger": (draeger(), 5495)}


@given(st.sampled_from(list(FILES)), st.floats(0, 3))
def test_a_file_of_any_name_gives_its_whole_frames(tmp_path_factory, device, lost):
    (content, size), path = FILES[device], tmp_path_factory.mktemp("cut") / "recording.dat"
    path.write_bytes(content[: len(content) - (lost := int(lost * size))])
    recording = je.read_recording(path)
    np.testing.assert_allclose(recording.voltages, FRAMES[: 12 + lost // -size], rtol=1e-5)
    assert recording.device == device and "Roe" not in repr(recording)
    assert any("bytes are dropped" in note for note in recording.notes) == bool(lost % size)


def test_half_frames_and_the_log_beside_them(tmp_path):
    for frames, logged, rate in (
        (FRAMES, 12, 25),
        (FRAMES, 5, None),
        (FRAMES * (PROBE > DRIVE), 99, None),
    ):
        (tmp_path / "a.get").write_bytes(goe(frames))
        (tmp_path / "a.PRL").write_text(f"Number of frames = {logged}\r\nFramerate = 25 per second")
        recording = je.read_recording(tmp_path / "a.get")
        np.testing.assert_allclose(recording.voltages, FRAMES, rtol=1e-5)
        assert recording.frame_rate == rate
    with pytest.raises(ValueError, match="not used. .*frame rate is not known"):
        je.analyse_lungs(recording._replace(notes=recording.notes[::-1]))


def test_eidors_vectors(tmp_path):
    whole = np.zeros((256, 12))
    whole[16 * DRIVE + PROBE] = -FRAMES.T
    kept = whole[whole.any(axis=1)]
    for variable in whole, kept, kept.T, FRAMES.T, {"meas": kept}:
        savemat(tmp_path / "v.mat", {"v": variable, "t": np.arange(12)})
        np.testing.assert_allclose(je.read_recording(tmp_path / "v.mat", 13).voltages, FRAMES)


def test_unknown_formats_and_versions_are_refused_by_name(tmp_path):
    np.save(tmp_path / "frames.npy", FRAMES)
    assert not is_recording(tmp_path / "frames.npy")
    noise = np.random.default_rng(0).uniform(1, 2, 9000).astype("<f4").tobytes()
    for message, content in [
        ("format 31", draeger(31)),
        ("Sciospec's version 7", b"18\n7\nrun\n2025.02.12. 13:19\n"),
        ("no whole frame", draeger()[:400]),
        *(
            ("not known", each)
            for each in (noise, bytes(9000), b"a,b\n1,2\n", goe()[:900], FRAMES.tobytes())
        ),
    ]:
        (tmp_path / "x.eit").write_bytes(content)
        with pytest.raises(ValueError, match=message):
            je.read_recording(tmp_path / "x.eit")


def test_a_sciospec_folder_shows_its_insulator_and_drops_a_cut_frame(run, data, tmp_path):
    folder = shutil.copytree(data / "sciospec", tmp_path / "run", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    run("reconstruct", folder, "--reference", folder / "setup_00001.eit", "--out", "x.npz")
    _, empty, insulator = np.load("x.npz")["image"]
    assert je.metrics.count_objects(insulator) == (1, 0)
    assert np.nanmax(abs(empty)) < 0.05 * np.nanmax(abs(insulator))
    content = (folder / "setup_00002.eit").read_bytes()
    for size in 0, 5, 300, content.index(b"\n9 10"), len(content) - 200:
        (folder / "setup_00121.eit").write_bytes(content[:size])
        recording = je.read_recording(folder)
        assert len(recording.voltages) == 3 and "cut off" in recording.notes[0]


def test_the_public_files(run, data):
    for name, frames, rate in [
        ("neonate/P04P-1016.get", 220, 13),
        ("child_half_frames/CHB_CONV05-ref.get", 1320, None),
        ("pig_injury/2-injury.RAW", 240, 1),
        ("draeger/ID_SC_10_60.eit", 60, 20),
    ]:
        recording = je.read_recording(data / name)
        assert (recording.voltages.shape, recording.frame_rate) == ((frames, 208), rate)
        assert je.metrics.correlation(np.log(recording.voltages[5]), np.log(FRAMES[0])) > 0.75
    assert "mean frame" in run("reconstruct", data / name, "--out", "x.npz")
    curve = np.nanmean(np.load("x.npz")["image"], axis=(1, 2))
    assert np.corrcoef(curve, recording.voltages.sum(axis=1))[0, 1] < -0.8
