import os
import shutil
import tempfile

import jax
import submitit  # noqa: F401 (importing it later would close the stream that pytest captures)

os.environ["NO_GCE_CHECK"] = "true"  # keeps TFDS off the network
# The tests' time is nearly all compilation, which this cuts to a third.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ["JAX_NUM_CPU_DEVICES"] = "3"  # for the processes that tests start
jax.config.update("jax_num_cpu_devices", 3)


def pytest_configure(config):
    """Gives the session a private cache, which also saves compiling any program twice."""
    folder = os.environ["CCGJAX_CACHE_DIR"] = tempfile.mkdtemp(prefix="ccgjax-tests-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    jax.config.update("jax_compilation_cache_dir", f"{folder}/compiled")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
