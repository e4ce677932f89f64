"""Adds the dependencies that depend on the machine to a build's metadata. pyproject.toml names this file.

Only pygraphviz's wheels hold Graphviz. Elsewhere pip would compile it, fail, and install nothing at all.
An environment marker cannot tell musl or an old glibc from a new one, so the build compares wheel tags.
"""

from __future__ import annotations

from packaging import tags

PYGRAPHVIZ_WHEELS = tags.parse_tag(
    "cp310-abi3-manylinux_2_28_x86_64.manylinux_2_28_aarch64.macosx_11_0_x86_64.macosx_11_0_arm64.win_amd64"
)


class Provider:
    """The hooks that scikit-build-core calls."""

    is_sdist = False

    def build_state(self, state: str) -> None:
        self.is_sdist = state == "sdist"

    def dynamic_metadata(self, settings: object, project: object) -> dict[str, list[str]]:
        has_wheel = not self.is_sdist and not PYGRAPHVIZ_WHEELS.isdisjoint(tags.sys_tags())
        return {"dependencies": ["pygraphviz>=2"] if has_wheel else []}

    def dynamic_wheel(self, settings: object) -> dict[str, bool]:
        """Tells installers that a wheel may need more than the sdist that it is built from."""
        return {"dependencies": True}
