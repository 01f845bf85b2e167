"""The built-in chips, overrides, and TOML files."""

import dataclasses

import pytest

import tilesim as ts


def resolved(target):
    g = ts.Graph()
    g.output("y", g.input("x", (4,), "int8"))
    return ts.compile(g, target).target


@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("mk1", (1216, 262_144, 1.6, 6, 32, 8)),
        ("mk2", (1472, 638_976, 1.33, 6, 32, 16)),
        ("bow", (1472, 638_976, 1.85, 6, 32, 16)),
    ],
)
def test_published_figures(name, figures):
    t = resolved(name)
    assert (t.tiles, t.bytes_per_tile, t.clock_ghz, t.workers, t.half_macs, t.float_macs) == figures


def test_a_target_is_a_frozen_value_whose_fields_can_be_overridden():
    small = ts.Target.named("mk1", tiles=64)
    assert small == dataclasses.replace(ts.Target.named("mk1"), tiles=64)
    with pytest.raises(dataclasses.FrozenInstanceError):
        small.tiles = 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_overrides_its_base(tmp_path, encoding):
    path = tmp_path / "mine.toml"
    path.write_bytes(
        '# für zehn\r\nbase = "mk1"\r\ntiles = 10\r\nclock_ghz = 2\r\n'.encode(encoding)
    )
    expected = ts.Target.named("mk1", name="mine", tiles=10, clock_ghz=2.0)
    assert resolved(path) == resolved(str(path)) == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "cannot read"),
        (b"", "sets no keys"),
        (b"tiles = ", "not valid TOML"),
        (b"tiles = 4 # \xe9\xff", "not UTF-8"),
        (b"tile = 4", "did you mean 'tiles'"),
        (b'base = "mk3"', "unknown target 'mk3'"),
        (b'tiles = "4"', "'tiles' must be a whole number"),
        (b"tiles = 4.5", "'tiles' must be a whole number"),
        (b"tiles = 0", "at least 1"),
        (b"tiles = 65537", "at most 65,536"),
        (b"clock_ghz = nan", "'clock_ghz'"),
        (b"clock_ghz = 1" + b"0" * 400, "'clock_ghz'"),
        (b"exchange_bytes_per_cycle = 0", "'exchange_bytes_per_cycle'"),
        (b"format = 2\ntiles = 4", "format 2"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_file_is_refused_by_name(tmp_path, data, message):
    path = tmp_path / "chip.toml"
    if data is not None:
        path.write_bytes(data)
    with pytest.raises(ts.Error, match=message) as refusal:
        resolved(path)
    assert "chip.toml" in str(refusal.value)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: resolved("bwo"), "did you mean 'bow'"),
        (lambda: resolved(64), "a Target, a name or a TOML file"),
        (lambda: ts.Target.named("mk2", clock=2), "did you mean 'clock_ghz'"),
        (lambda: ts.Target.named("mk2", tiles=True), "whole number"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ts.Error, match=message):
        make()
