"""pygraphviz is required only where pip can have it without compiling."""

import runpy
from pathlib import Path

import pytest
from packaging import tags

HOOK = Path(__file__).parents[1] / "tools" / "wheel_dependencies.py"


@pytest.mark.parametrize(
    ("abi", "platforms", "required"),
    [
        ("cp313", ["manylinux_2_36_x86_64", "manylinux_2_28_x86_64", "linux_x86_64"], True),
        ("cp313", ["manylinux_2_28_aarch64", "linux_aarch64"], True),
        ("cp313", list(tags.mac_platforms((14, 0), "arm64")), True),
        ("cp313", ["win_amd64"], True),
        ("cp313", ["manylinux_2_17_x86_64", "linux_x86_64"], False),
        ("cp313", ["musllinux_1_2_x86_64", "linux_x86_64"], False),
        ("cp313", ["manylinux_2_28_i686", "linux_i686"], False),
        ("cp313", ["win32"], False),
        ("cp313", ["win_arm64"], False),
        ("cp313t", ["manylinux_2_28_x86_64"], False),
    ],
)
def test_pygraphviz_is_required_where_it_has_a_wheel(abi, platforms, required, monkeypatch):
    monkeypatch.setattr(tags, "sys_tags", lambda: tags.cpython_tags((3, 13), [abi], platforms))
    provider = runpy.run_path(str(HOOK))["Provider"]()
    provider.build_state("wheel")
    assert provider.dynamic_metadata({}, {}) == {"dependencies": ["pygraphviz>=2"] if required else []}
    provider.build_state("sdist")
    assert provider.dynamic_metadata({}, {}) == {"dependencies": []}
