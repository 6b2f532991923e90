import contextlib
import gc
import os
import shutil
import tempfile

import hypothesis
import jax
import jaxtyping
import optax
import pytest

with contextlib.suppress(ImportError):
    import submitit  # noqa: F401 (importing it later would close the stream that pytest captures)

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # tests start Python about a hundred times
os.environ["NO_GCE_CHECK"] = "true"  # keeps TFDS off the network
FLAGS = ["--xla_gpu_deterministic_ops=true"]  # many tests compare runs bit for bit
FLAGS += ["--xla_cpu_parallel_codegen_split_count=1"]  # the cores are busy with other tests
# The tests' time is nearly all compilation, which these flags shorten. But tests/fast must see the
# programs that users get, so it runs in a process of its own without them.
if not os.environ.get("CCGJAX_TEST_OPTIMISED"):
    FLAGS += ["--xla_backend_optimization_level=0", "--xla_gpu_autotune_level=0"]
    FLAGS += ["--xla_llvm_disable_expensive_passes"]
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
# The shapes in the types of the maths are checked here, as each function is traced, and only here.
CHECKED = ["ccgjax.bayes", "ccgjax.common.arrays", "ccgjax.memory"]
jaxtyping.install_import_hook(CHECKED, "shapes.checked")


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


#: The tests that a person waits for, by how their names start. All others are marked `slow`.
QUICK = (
    *(f"tests/{name}/" for name in ("bayes", "memory", "data/readers")),
    *(f"tests/data/test_{name}" for name in ("cache", "held_out", "streams")),
    *(f"tests/learners/test_{name}.py" for name in ("authors_forms", "baselines", "deepccg")),
    *(f"tests/model/test_{name}" for name in ("edits", "identity", "model", "teaching_loop")),
    *(f"tests/training/test_{name}" for name in ("evaluation", "loop")),
    "tests/cli/test_models",
    "tests/test_checkpoint",
    *(
        f"tests/test_testing.py::test_every_registered_method_keeps_the_contract[{name}]"
        for name in ("deepccg", "er", "lda", "bof")
    ),
)


def pytest_itemcollected(item):
    if not item.nodeid.startswith(QUICK):
        item.add_marker(pytest.mark.slow)


def pytest_configure(config):
    """All processes share one cache of programs, which pytest keeps for the next run."""
    if getattr(config.option, "dist", None) == "load":
        config.option.dist = "worksteal"  # keeps a file's tests, and so their programs, together
    if not hasattr(config, "workerinput"):
        folder = os.environ["CCGJAX_CACHE_DIR"] = tempfile.mkdtemp(prefix="ccgjax-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    has_cache = config.pluginmanager.has_plugin("cacheprovider")
    kept = config.cache.mkdir("jax") if has_cache else os.environ["CCGJAX_CACHE_DIR"]
    gc.set_threshold(100_000)  # tracing makes many small objects
    for name, value in [
        ("jax_compilation_cache_dir", f"{kept}/compiled"),
        ("jax_persistent_cache_min_compile_time_secs", 0),
        ("jax_traceback_in_locations_limit", 0),
        # The oracles need exact products. A CPU's always are, so it tests what asks for them.
        *([] if jax.default_backend() == "cpu" else [("jax_default_matmul_precision", "highest")]),
    ]:
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)
