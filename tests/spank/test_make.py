import shutil

import pytest

from tests.spank.build import SOURCES, make


@pytest.fixture
def install(folder):
    sources = shutil.copytree(SOURCES, folder / "share/dynapower/slurm/spank")
    (folder / "bin").mkdir()
    (folder / "bin/dynapower-hook").touch()
    places = (f"LIBDIR={folder}/lib", f"PLUGSTACK={folder}/plugstack.conf", "CFLAGS=-O0")
    return lambda *settings: make("install", *places, *settings, folder=sources)


def test_install_lists_the_plugin_once_as_optional_and_first(install, folder):
    theirs = "# 100% $ours\nrequired spank_pyxis.so\n"
    (folder / "plugstack.conf").write_text(theirs)
    line = f"optional {folder}/lib/spank_dynapower.so hook={folder}/bin/dynapower-hook\n"
    for said in ("Added to", "left as it is"):
        assert said in install().stdout
        assert (folder / "plugstack.conf").read_text() == line + theirs
    assert [file.name for file in (folder / "lib").iterdir()] == ["spank_dynapower.so"]
    assert f"Add this line to plugstack.conf: {line}" in install("PLUGSTACK=").stdout


def test_missing_headers_are_named_with_the_cure(install, folder):
    done = install("SLURM_PREFIX=/nowhere")
    assert done.returncode and "/nowhere/include/slurm/spank.h is missing" in done.stderr
    assert "libslurm-dev" in done.stderr and not (folder / "plugstack.conf").exists()
