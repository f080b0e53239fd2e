"""Build the Cython kernels, and their C micro-kernels once per instruction set.

TENSORKIT_BUILD takes a comma-separated list of:

debug   bounds checks, AddressSanitizer and UBSan
serial  no OpenMP
simde   emulate AVX-512 through SIMDe, to test those kernels on an AVX2 machine

A change of these does not rebuild what is already built, so .ci/platforms starts from a fresh copy.
"""

import os
import re
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

KERNELS = Path("tensorkit/_kernels")
SIMD = Path("tensorkit/_simd")
# The micro-kernels that are linked into each module.
MICRO_KERNELS = {
    "fill": "fill/*.c",
    "lanes.simd": "lanes/*.c",
    "gemm.transfer": "gemm/*.c",
    "conv.depthwise": "conv/windows.c",
    "conv.winograd": "conv/winograd.c",
}
# Cython's support code, for memoryviews above all, is compiled once into this module.
SUPPORT = "tensorkit._kernels._cython_support"

MODES = set(os.environ.get("TENSORKIT_BUILD", "").split(",")) - {""}
if unknown := MODES - {"debug", "serial", "simde"}:
    raise SystemExit(f"TENSORKIT_BUILD takes debug, serial and simde, got {', '.join(unknown)}")
DEBUG = "debug" in MODES

# Contraction would make results depend on the instruction set. Kernels ask for FMA by name.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fwrapv", "-fvisibility=hidden"]
FLAGS += ["-Wno-unused-function"]  # Cython writes converters that nothing calls.
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if DEBUG else []
if DEBUG:
    FLAGS += ["-O1", "-g1", "-Wno-maybe-uninitialized", *SANITIZERS]

MACROS = [
    ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
    ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
    ("EMULATE_AVX512", str(int("simde" in MODES))),
    ("DEBUG_BUILD", str(int(DEBUG))),
]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": DEBUG,
    "initializedcheck": DEBUG,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
    "show_performance_hints": not DEBUG,
}


def instruction_sets() -> dict[str, list[str]]:
    """Compiler flags for each instruction set of the target platform; see _simd/isa.h."""
    avx2 = ["-mavx2", "-mfma", "-mf16c"]
    avx512 = ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
    x86 = {"avx2": avx2, "avx512": avx2 + (["-Wno-psabi"] if "simde" in MODES else avx512)}
    by_machine = {"x86_64": x86, "aarch64": {"neon": []}, "arm64": {"neon": []}}
    # A macOS build may be for several machines at once. Each set is compiled for its own alone,
    # and the linker takes from each object the machine that it has.
    cflags = os.environ.get("ARCHFLAGS") or sysconfig.get_config_var("CFLAGS") or ""
    named = re.findall(r"(?<!\S)-arch\s+(\S+)", cflags)
    sets: dict[str, list[str]] = {"portable": []}
    for machine in named or [sysconfig.get_platform().rpartition("-")[2]]:
        for isa, flags in by_machine.get(machine, {}).items():
            sets[isa] = [*flags, "-arch", machine] if named else flags
    return sets


class BuildKernels(build_ext):
    """Links the modules of `MICRO_KERNELS` with every instruction set's build of their C."""

    def build_extensions(self) -> None:
        openmp = ["-fopenmp"] if "serial" not in MODES and self.has_openmp() else []
        if not openmp:
            self.warn("building without OpenMP: every kernel will run on one thread")
        for extension in self.extensions:
            extension.extra_compile_args = FLAGS + openmp
            extension.extra_link_args = SANITIZERS + openmp
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            jobs = [
                (extension, pool.submit(self.compile_for_isa, source, isa, flags))
                for extension in self.extensions
                for source in simd_files(extension.name)
                for isa, flags in instruction_sets().items()
            ]
            for extension, job in jobs:
                extension.extra_objects += job.result()
            list(pool.map(self.build_extension, self.extensions))

    def compile_for_isa(self, source: str, isa: str, flags: list[str]) -> list[str]:
        objects: list[str] = self.compiler.compile(
            [source],
            output_dir=os.path.join(self.build_temp, isa),
            macros=[("ISA", isa), (f"ISA_{isa.upper()}", None), *MACROS],
            include_dirs=[str(SIMD)],
            extra_postargs=FLAGS + flags,
        )
        return objects

    def has_openmp(self) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text("#include <omp.h>\nint main(void) { return !omp_get_max_threads(); }")
            try:
                objects = self.compiler.compile([str(probe)], folder, extra_postargs=["-fopenmp"])
                self.compiler.link_executable(objects, "probe", folder, extra_postargs=["-fopenmp"])
            except (CompileError, LinkError):
                return False
        return True


def simd_files(module: str) -> list[str]:
    pattern = MICRO_KERNELS.get(module.removeprefix("tensorkit._kernels."))
    return sorted(map(str, SIMD.glob(pattern))) if pattern else []


def extension(source: Path) -> Extension:
    name = ".".join(source.with_suffix("").parts)
    return Extension(
        name,
        [str(source)],
        depends=[*map(str, SIMD.rglob("*.h")), *simd_files(name)],
        include_dirs=[np.get_include(), str(SIMD)],
        define_macros=MACROS,
    )


if __name__ == "__main__":
    support = Extension(SUPPORT, [str(KERNELS / "_cython_support.c")])
    setup(
        ext_modules=cythonize(
            [*map(extension, sorted(KERNELS.rglob("*.pyx"))), support],
            build_dir="build/debug" if DEBUG else "build/release",
            compiler_directives=DIRECTIVES,
            shared_utility_qualified_name=SUPPORT,
            nthreads=os.cpu_count(),
        ),
        cmdclass={"build_ext": BuildKernels},
    )
