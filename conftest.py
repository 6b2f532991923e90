import contextlib
import os
import shutil
import tempfile

import hypothesis
import jax
import optax
import pytest

with contextlib.suppress(ImportError):
    import submitit  # noqa: F401 (importing it later would close the stream that pytest captures)

os.environ["NO_GCE_CHECK"] = "true"  # keeps TFDS off the network
FLAGS = ["--xla_gpu_deterministic_ops=true"]  # many tests compare runs bit for bit
# The tests' time is nearly all compilation, which these flags shorten. But tests/fast must see the
# programs that users get, so it runs in a process of its own without them.
if not os.environ.get("CCGJAX_TEST_OPTIMISED"):
    FLAGS += ["--xla_backend_optimization_level=0", "--xla_gpu_autotune_level=0"]
    FLAGS += ["--xla_cpu_use_fusion_emitters=false"] * (jax.__version_info__ < (0, 11))
    collect_ignore = ["tests/fast"]
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # processes share a GPU
os.environ.setdefault("XLA_FLAGS", " ".join(FLAGS))
os.environ["JAX_NUM_CPU_DEVICES"] = "3"  # for the processes that tests start
jax.config.update("jax_num_cpu_devices", 3)
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="module")
def free_programs():
    """Each compiled program holds memory maps, and a process that runs out of them crashes."""
    yield
    jax.clear_caches()


@pytest.fixture(autouse=True, scope="session")
def doctest_names(doctest_namespace):
    import ccgjax

    doctest_namespace.update(ccgjax=ccgjax, jax=jax, jnp=jax.numpy, optax=optax)


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)


def pytest_configure(config):
    """Gives the session a private cache, which also saves compiling any program twice."""
    folder = os.environ["CCGJAX_CACHE_DIR"] = tempfile.mkdtemp(prefix="ccgjax-tests-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    jax.config.update("jax_compilation_cache_dir", f"{folder}/compiled")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
