import platform

import pytest

from tests.spank.build import HERE, SOURCES, compile_with_spank
from tests.support.needs import need_program


@pytest.fixture(scope="session")
def sanitized(tmp_path_factory):
    """The command that runs the plugin inside small_slurm.c."""
    flags = ["-O1", "-g1", "-fsanitize=address,undefined,float-cast-overflow"]
    sources = [HERE / "small_slurm.c", *SOURCES.glob("*.c")]
    output = tmp_path_factory.mktemp("spank") / "small-slurm"
    compile_with_spank(output, *flags, "-fno-sanitize-recover=all", *sources)
    # Older sanitizers fail at random where the kernel spreads addresses widely.
    return [need_program("setarch"), platform.machine(), "-R", output]
