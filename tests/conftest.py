import os
import tempfile
from pathlib import Path

import pytest

from tests import samples

REPOSITORY = Path(__file__).parents[1]

# Before JAX starts: four CPU devices, so that every test also exercises the sharding.
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
# Or each process that a test starts would compile the source of every library anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Before TFDS is imported: caches of the tests' own, apart from the models already downloaded.
CACHES = tempfile.TemporaryDirectory(prefix="jaxpose-tests-")
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
os.environ["TFDS_DATA_DIR"] = os.environ["XDG_CACHE_HOME"] = CACHES.name


def pytest_configure(config):
    # The quick tests compile for longer than they compute. The slow ones train in earnest.
    if config.option.markexpr == "not slow":
        os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")


def pytest_unconfigure():
    CACHES.cleanup()


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("JAXPOSE_TEST_DATA", REPOSITORY.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set JAXPOSE_TEST_DATA to a folder with coco/ and rai-mm/")
    return folder


@pytest.fixture(scope="session")
def coco_root(tmp_path_factory):
    return samples.write_coco(tmp_path_factory.mktemp("coco"))


@pytest.fixture(scope="session")
def rai_root(tmp_path_factory):
    return samples.write_rai(tmp_path_factory.mktemp("rai"))


@pytest.fixture(scope="session")
def translator(tmp_path_factory):
    """An export of a tiny ICSTN with random weights."""
    from tests import tiny  # which starts JAX

    return tiny.write_translator(tmp_path_factory.mktemp("translator"))
