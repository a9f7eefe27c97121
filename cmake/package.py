"""Turns a finished build into a relocatable archive and a wheel, in BUILD/dist. ./dev package runs it."""

import argparse
import platform
import re
import shutil
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from bundle import (
    FROM_ANY_SYSTEM,
    FROM_PYTHONS_SYSTEM,
    bundle_libraries,
    licence_of_distribution,
    licences_of,
    newest_needed,
    output_of,
    write_licences,
)

ROOT = Path(__file__).resolve().parents[1]
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]

# One header of each library that is compiled in.
HEADERS = (
    "boost/version.hpp",
    "c10/util/Half.h",
    "CLI/CLI.hpp",
    "dlpack/dlpack.h",
    "fmt/format.h",
    "hwy/highway.h",
    "msgpack/pack.hpp",
    "nlohmann/json.hpp",
)
# The glibc of the oldest manylinux that promises each libstdc++.
MANYLINUX_OF_GLIBCXX = {(3, 4, 24): (2, 28), (3, 4, 28): (2, 31), (3, 4, 29): (2, 34), (3, 4, 30): (2, 35)}


def compiled_in(build: Path) -> list[Path]:
    folders = (Path(sys.prefix, "include"), Path("/usr/include"))
    ggml = re.findall(r"^Ggml_LIBRARY:FILEPATH=(/.*)", (build / "CMakeCache.txt").read_text(), re.MULTILINE)
    headers = [next(filter(Path.exists, (folder / name for folder in folders))) for name in HEADERS]
    return [*headers, *map(Path, ggml)]


def owned_by_nobody(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def make_archive(build: Path, work: Path, dist: Path) -> None:
    tree = work / f"weightport-{VERSION}-linux-{platform.machine()}"
    output_of("cmake", "--install", build, "--prefix", tree)
    write_licences(tree, licences_of([*bundle_libraries(tree, FROM_ANY_SYSTEM), *compiled_in(build)]))
    with tarfile.open(dist / f"{tree.name}.tar.gz", "w:gz", compresslevel=6) as archive:
        archive.add(tree, tree.name, filter=owned_by_nobody)
    print("the archive needs glibc {}.{}".format(*newest_needed(tree, "GLIBC")))


def build_module(python: Path, installation: Path, work: Path) -> Path:
    """Returns a build folder with the binding alone, for another Python."""
    build = work / "module"
    nanobind = output_of(sys.executable, "-m", "nanobind", "--cmake_dir").strip()
    settings = [
        f"-DPython_EXECUTABLE={python}",
        f"-Dnanobind_ROOT={nanobind}",
        f"-Dweightport_ROOT={installation}",
    ]
    output_of(
        "cmake", "-S", ROOT / "host/python", "-B", build, "-GNinja", "-DCMAKE_BUILD_TYPE=Release", *settings
    )
    output_of("cmake", "--build", build)
    return build


def python_tag(package: Path) -> str:
    """Python takes a module for its own version before the stable one, which covers 3.12 and later."""
    exact = [f"cp{module.name.split('-')[1]}" for module in package.glob("_native.cpython-*.so")]
    if (package / "_native.abi3.so").exists():
        return "cp311-abi3" if "cp311" in exact else "cp312-abi3"
    return f"{exact[0]}-{exact[0]}"


def platform_tag(package: Path) -> str:
    glibcxx = newest_needed(package, "GLIBCXX")
    promising = [glibc for promised, glibc in MANYLINUX_OF_GLIBCXX.items() if promised >= glibcxx]
    if not promising:
        return f"linux_{platform.machine()}"
    major, minor = max(min(promising), newest_needed(package, "GLIBC")[:2])
    return f"manylinux_{major}_{minor}_{platform.machine()}"


def make_wheel(build: Path, work: Path, dist: Path, older_python: Path | None) -> None:
    # scikit-build-core writes the Python files and the metadata. The binaries are already built.
    pip = [sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--no-index"]
    output_of(
        *pip,
        "--config-settings=wheel.cmake=false",
        "--config-settings=wheel.platlib=true",
        "--wheel-dir",
        work,
        ROOT,
    )
    output_of(sys.executable, "-m", "wheel", "unpack", "--dest", work, *work.glob("*.whl"))
    tree = work / f"weightport-{VERSION}"
    package = tree / "weightport"

    output_of("cmake", "--install", build, "--prefix", package)
    builds = [build, build_module(older_python, package, work)] if older_python else [build]
    for module in (module for folder in builds for module in folder.glob("python/weightport/_native.*.so")):
        shutil.copy(module, package)
        output_of("patchelf", "--set-rpath", "$ORIGIN/lib", package / module.name)
    (package / "lib/weightport/weightport-compute").unlink()
    # A wheel holds no links, so the name that the linker uses would be a second copy of the library.
    (package / "lib/libweightport.so").unlink()
    shutil.rmtree(package / "lib/pkgconfig")
    libraries = bundle_libraries(package, FROM_PYTHONS_SYSTEM)
    write_licences(
        package, [*licences_of([*libraries, *compiled_in(build)]), licence_of_distribution("nanobind")]
    )

    metadata = tree / f"weightport-{VERSION}.dist-info/WHEEL"
    fields = re.sub(r"(Root-Is-Purelib|Tag): .*\n", "", metadata.read_text()).strip()
    metadata.write_text(
        f"{fields}\nRoot-Is-Purelib: false\nTag: {python_tag(package)}-{platform_tag(package)}\n"
    )
    output_of(sys.executable, "-m", "wheel", "pack", "--dest-dir", dist, tree)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--older-python", type=Path, help="a Python 3.11, for the wheel to cover as well")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    dist = build / "dist"
    shutil.rmtree(dist, ignore_errors=True)
    dist.mkdir()
    with tempfile.TemporaryDirectory(dir=build) as work:
        make_wheel(build, Path(work), dist, arguments.older_python)
        make_archive(build, Path(work), dist)
    for package in sorted(dist.iterdir()):
        print(f"{package.stat().st_size / 1e6:6.1f} MB  {package}")


if __name__ == "__main__":
    main()
