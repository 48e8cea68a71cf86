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


def test_from_a_versions_folder_it_names_the_hook_that_outlasts_an_upgrade(folder):
    version, sources = folder / "versions/1.0-0123abcd", "share/dynapower/slurm/spank"
    shutil.copytree(SOURCES, version / sources)
    (version / "bin").mkdir()
    for name in ("bin/dynapower-hook", ".installed"):
        (version / name).touch()
    for name in ("bin", "share"):
        (folder / name).symlink_to(version / name)
    done = make("install", f"LIBDIR={folder}", "PLUGSTACK=", "CFLAGS=-O0", folder=folder / sources)
    assert f" hook={folder}/bin/dynapower-hook\n" in done.stdout


def test_missing_headers_are_named_with_the_cure(install, folder):
    done = install("SLURM_PREFIX=/nowhere")
    assert done.returncode and "/nowhere/include/slurm/spank.h is missing" in done.stderr
    assert "libslurm-dev" in done.stderr and not (folder / "plugstack.conf").exists()
