"""JAX's persistent cache of compiled programs, for a script that asks for it."""

import os

import jax

_MOST_BYTES = 256 * 2**20
_LEAST_SECONDS = 0.05  # JAX's default of 1 would leave out most of this library's programs.


def use_compilation_cache() -> None:
    """Keeps compiled programs in the user's cache folder, so that the next run starts sooner.

    Call it at the start of a script. The folder is private, and past 256 MiB the programs that
    were used longest ago are dropped. Any of JAX's own cache settings that you changed stay as
    they are. The call does nothing if the environment variable AVGBOUND_CACHE is 0, or if the
    folder cannot be written.
    """
    import platformdirs

    settings = jax.config.values
    is_off = os.environ.get("AVGBOUND_CACHE") == "0" or not settings["jax_enable_compilation_cache"]
    if is_off or settings["jax_compilation_cache_dir"] is not None:
        return
    folder = platformdirs.user_cache_path("avgbound_jax", appauthor=False) / "compiled"
    try:
        # Whoever can write a compiled program there can make this process run it.
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError:
        return
    if not os.access(folder, os.W_OK | os.X_OK):
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    for name, default, value in [
        ("jax_compilation_cache_max_size", -1, _MOST_BYTES),
        ("jax_persistent_cache_min_compile_time_secs", 1, _LEAST_SECONDS),
    ]:
        if settings[name] == default and name.upper() not in os.environ:
            jax.config.update(name, value)
