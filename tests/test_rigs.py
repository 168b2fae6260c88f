"""Rig files."""

import numpy as np
import pytest

import jaxeit as je

RIG = """
[body]
shape = "disc"
radius_m = 0.1
depth_m = 0.05

[electrodes]
count = 8
width_m = 0.02

[protocol]
pattern = "adjacent"
current_a = 0.002
"""


@pytest.fixture
def read(tmp_path):
    def read(*replacements):
        text = RIG
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        (tmp_path / "rig.toml").write_text(text, "utf-8-sig")
        return je.read_rig(tmp_path / "rig.toml")

    return read


def test_a_rig_is_the_model_that_it_describes(read):
    expected = je.EIT(*je.disc(8, 0.1, width=0.02), je.Protocol.adjacent(8, 0.002), depth=0.05)
    for rig in (
        read(),
        read(("[body]", "[Body]"), ("current_a", "Current_A"), ('"disc"', '" DISC"')),
    ):
        np.testing.assert_allclose(rig.model(1.0), expected(1.0), rtol=1e-4)
        assert rig.model.unit == "S/m" and rig.volts_per_unit == 1
    assert read(("depth_m = 0.05", "")).model.unit == "S"
    assert (
        read(("[protocol]", '[data]\nunit = "mV"\nnegated = true\n[protocol]')).volts_per_unit
        == -1e-3
    )


def test_direction_and_offset(read):
    rig = read(("count = 8", 'count = 8\ndirection = "anticlockwise"\noffset_deg = 90'))
    np.testing.assert_allclose(
        rig.model.body.electrode_centres[[0, 2]], [[-0.1, 0], [0, -0.1]], atol=1e-3
    )


@pytest.mark.parametrize(
    ("body", "area"),
    [
        ('"rectangle"\nextent_m = [0.3, 0.2]', 0.06),
        ('"outline"\nvertices_m = [[0, 0], [0.4, 0], [0, 0.3]]', 0.06),
        ('"chest"\nextent_m = [0.3, 0.2]', 0.051),
    ],
)
def test_shapes_in_2d_and_3d(read, body, area):
    shape = ('"disc"\nradius_m = 0.1', body)
    assert read(shape).model.mesh.volumes.sum() == pytest.approx(area, rel=0.02)
    solid = read(
        shape,
        ("depth_m = 0.05", "height_m = 0.1"),
        ("count = 8", "count = 8\nheight_m = 0.02\nrings_m = [0.03, 0.07]"),
    ).model
    assert solid.mesh.volumes.sum() == pytest.approx(0.1 * area, rel=0.02)
    np.testing.assert_array_equal(
        solid.protocol.currents, je.Protocol.adjacent(16, 0.002, rings=2).currents
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"opposite"', je.Protocol.opposite(8, 0.002)),
        (
            '"skip"\nskip = 2\nprobe_skip = 0\nrotated = true',
            je.Protocol.skip(8, 2, 0.002, probe_skip=0, rotated=True),
        ),
        ('"trigonometric"', je.Protocol.trigonometric(8, 0.002)),
        (
            '"pairs"\ndrives = [[1, 8]]\nprobes = [[2, 5]]',
            je.Protocol.from_pairs(8, [[0, 7]], [[1, 4]], 0.002),
        ),
    ],
)
def test_patterns(read, text, expected):
    protocol = read(('"adjacent"', text)).model.protocol
    for name in ("currents", "probes", "pairs"):
        np.testing.assert_array_equal(getattr(protocol, name), getattr(expected, name))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("radius_m", "radius", r"\[body\] radius is not a known key.*radius_m"),
        ("radius_m = 0.1", "", r"\[body\] needs radius_m"),
        ("radius_m = 0.1", "radius_m = -1", "greater than 0"),
        ("radius_m = 0.1", "radius_m = 0,1", "not valid TOML.*line 4"),
        ("width_m = 0.02", "width_m = 20", "overlap.*unit"),
        ("count = 8", "count = 8\nrings_m = [0.1]", "rings_m does not apply to a 2D disc"),
        ("current_a = 0.002", "", "needs current_a"),
        ('"adjacent"', '"adjacent"\nskip = 2', "skip does not apply"),
        ('"adjacent"', '"neighbour"', "'adjacent', 'opposite'"),
        ('"adjacent"', '"pairs"\ndrives = [[0, 1]]\nprobes = [[2, 3]]', "count from 1"),
        (
            '"adjacent"\ncurrent_a = 0.002',
            '"matrix"\ncurrents_a = [[1, 0, 0, 0, 0, 0, 0, 0]]\n'
            "probe_weights = [[0, 1, -1, 0, 0, 0, 0, 0]]",
            "sum to zero",
        ),
        ("[body]", "version = 2\n[body]", "version"),
    ],
)
def test_a_bad_rig_names_its_cause(read, old, new, message):
    with pytest.raises(ValueError, match=f"rig.toml: .*{message}"):
        read((old, new))
