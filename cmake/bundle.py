"""Gives an installation its own copies of the libraries that it needs, and their licences."""

import importlib.metadata
import json
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

Licence = tuple[str, str, list[Path]]  # a package's name, a line about it, and its licence files

RUNTIME = "lib/weightport/runtime"
# glibc cannot be brought along. The system's libcurl knows where its certificates are, and gets its updates.
# It shares a process with libcrypto, which must therefore be the system's too.
FROM_ANY_SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|curl|crypto))\.so")
# A Python process may already hold these, and manylinux promises them.
FROM_PYTHONS_SYSTEM = re.compile(FROM_ANY_SYSTEM.pattern + r"|lib(stdc\+\+|gcc_s|z)\.so")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def binaries_in(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                if file.read(4) == b"\x7fELF":
                    yield path


def closure_of(binary: Path, from_system: re.Pattern[str]) -> dict[str, Path]:
    """The real file for each name that the binary needs, directly or not."""
    listing = re.findall(r"^\s*(\S+) => (/.*) \(0x", output_of("ldd", binary), re.MULTILINE)
    loaded = {name: Path(path) for name, path in listing}
    found: dict[str, Path] = {}
    waiting = [binary]
    while waiting:
        user = waiting.pop()
        for name in output_of("patchelf", "--print-needed", user).split():
            if name not in found and not from_system.match(name):
                # ldd leaves out a second name for a file that is already loaded, as libcblas is.
                found[name] = loaded.get(name, user.parent / name).resolve(strict=True)
                waiting.append(found[name])
    return found


def bundle_libraries(tree: Path, from_system: re.Pattern[str]) -> list[Path]:
    """Afterwards, no binary looks outside the tree and the system. Returns the files that were copied."""
    needed: dict[str, Path] = {}
    # The command comes first, and its libraries win: a copy such as ggml's would find the system's.
    for binary in binaries_in(tree):
        needed = closure_of(binary, from_system) | needed

    runtime = tree / RUNTIME
    runtime.mkdir()
    names: dict[Path, str] = {}
    for name, file in sorted(needed.items()):
        if file in names:
            (runtime / name).symlink_to(names[file])
        elif not file.is_relative_to(tree):
            shutil.copy(file, runtime / name)
            names[file] = name

    for binary in list(binaries_in(tree)):
        way_up = "/".join(["$ORIGIN", *[".."] * len(binary.parent.relative_to(tree).parts)])
        output_of("strip", "--strip-unneeded", binary)
        # RPATH and not RUNPATH, which LD_LIBRARY_PATH would override with another LibTorch.
        output_of("patchelf", "--force-rpath", "--set-rpath", f"{way_up}/lib:{way_up}/{RUNTIME}", binary)
    return list(names)


def newest_needed(tree: Path, library: str) -> tuple[int, ...]:
    """The newest symbol version of GLIBC, say, that anything in the tree asks for."""
    listing = output_of("readelf", "--version-info", *binaries_in(tree))
    versions = re.findall(rf"Name: {library}_([\d.]+)\s+Flags", listing)
    return max(tuple(map(int, version.split("."))) for version in versions)


def licence_of_distribution(name: str) -> Licence:
    installed = importlib.metadata.distribution(name)
    texts = [Path(file.locate()) for file in installed.files or [] if file.name.startswith("LICENSE")]
    return name, installed.version, texts


def licences_of(files: Iterable[Path]) -> Iterator[Licence]:
    """Those of the conda and Debian packages that own the files."""
    unowned = {file.resolve() for file in files}
    records = {path for file in unowned for above in file.parents for path in above.glob("conda-meta/*.json")}
    for path in sorted(records):
        prefix = path.parents[1]
        record = json.loads(path.read_text())
        if owned := unowned & {prefix / name for name in record["files"]}:
            unowned -= owned
            folder = Path(record.get("extracted_package_dir") or prefix, "info/licenses")
            about = f"{record['version']}, from conda-forge: {record.get('license')}"
            yield record["name"], about, [text for text in sorted(folder.rglob("*")) if text.is_file()]
    # Debian lists some of /usr/lib under /lib, so the pattern takes either.
    patterns = ["*" + str(file).removeprefix("/usr") for file in unowned]
    for name in sorted({re.split("[:,]", output_of("dpkg", "--search", pattern))[0] for pattern in patterns}):
        version = output_of("dpkg-query", "--show", "--showformat=${Version}", name)
        yield name, f"{version}, from Debian", [Path("/usr/share/doc", name, "copyright")]


def write_licences(tree: Path, licences: Iterable[Licence]) -> None:
    with (tree / "share/doc/weightport/THIRD_PARTY_LICENSES").open("w") as notice:
        for name, about, texts in licences:
            print(f"==== {name} {about}\n", file=notice)
            for text in filter(Path.exists, texts):
                print(text.read_text(errors="replace"), file=notice)
