"""Measures weightport against cp and PyTorch, and prints the tables of docs/performance.md."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from measure import Command, Measurement, interleaved

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


@dataclass(frozen=True)
class Work:
    name: str
    layout: str
    input: str
    output: str
    arguments: tuple[str, ...] = ()


CONVERSIONS = (
    Work("DINOv2-L", "dinov2-vitl14", ".pth", ".safetensors"),
    Work("DINOv2-L, --half", "dinov2-vitl14", ".pth", ".safetensors", ("--half",)),
    Work("EVA-02-L", "eva02-large", ".pt", ".pth"),
    Work("MoGe v2", "moge-v2-vitl", ".pt", ".safetensors"),
    Work("Perceiver language", "perceiver-language", ".pickle", ".safetensors"),
    Work("SD VAE", "sd-vae", ".safetensors", ".msgpack"),
    Work("SD 1.5 UNet", "sd15-unet", ".safetensors", ".msgpack"),
    Work("Llama 3.2 1B", "llama-3.2-1b", ".safetensors", ".pth", ("--target=original", "--set=heads=32")),
)


LLAMA_1B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 5e5,
    "tie_word_embeddings": True,
}
ONE_BLOCK_OF_70B = LLAMA_1B | {
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 1,
    "num_attention_heads": 64,
    "tie_word_embeddings": False,
}
# The types that are quick enough for every round, and those that run once.
QUICK_TYPES, SLOW_TYPES = ("q8_0", "q4_0"), ("q4_k_m",)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_head(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def usage(measured: Measurement) -> tuple[str, str]:
    return f"{measured.seconds:.3f} s", f"{measured.peak_megabytes:.0f} MB"


def against_earlier(found: dict[str, Measurement]) -> tuple[str, ...]:
    if "earlier" not in found:
        return ()
    seconds, memory = usage(found["earlier"])
    return (f"{found['ours'].seconds / found['earlier'].seconds:.2f} × the earlier {seconds}, {memory}",)


@dataclass(frozen=True)
class Bench:
    program: Path
    earlier: Path | None
    converter: Path | None
    layouts: Path
    folder: Path
    rounds: int
    torch_rounds: int

    @property
    def scratch(self) -> Path:
        return self.folder / "out"

    @contextmanager
    def checkpoint(self, layout: Path, suffix: str, *flags: str) -> Iterator[Path]:
        path = self.folder / f"input{suffix}"
        subprocess.run([sys.executable, HERE / "make_checkpoint.py", layout, path, *flags], check=True)
        os.sync()  # or its write-back would run during the measurement
        yield path
        path.unlink()

    def made_up(self, count: int, shape: str) -> Path:
        layout = self.folder / "layout.tsv"
        layout.write_text("".join(f"layers.{i}.weight\tF32\t{shape}\n" for i in range(count)))
        return layout

    def released(self, name: str) -> Path | None:
        layout = self.layouts / f"{name}.tsv"
        if not layout.exists():
            print(f"skipped: there is no {layout}", file=sys.stderr)
            return None
        return layout

    def plan(self, source: Path, arguments: Command) -> Path:
        plan = self.folder / "plan.json"
        # A later release reads an earlier one's plans, but not the reverse.
        program = self.earlier or self.program
        plan.write_bytes(subprocess.check_output([program, "plan", source, "--json", *arguments]))
        return plan

    def ours(self, *arguments: str | Path) -> dict[str, tuple[Command, int]]:
        programs = {"ours": self.program, "earlier": self.earlier}
        return {name: ([path, *arguments], self.rounds) for name, path in programs.items() if path}

    def against_cp(
        self, name: str, source: Path, output: str, arguments: Command, torch: bool = False
    ) -> None:
        result = self.scratch / f"output{output}"
        commands: dict[str, tuple[Command, int]] = {
            "cp": (["cp", "--reflink=never", source, result], self.rounds),
            **self.ours("convert", source, result, *arguments),
        }
        if torch:
            script: Command = [
                sys.executable,
                HERE / "torch_baseline.py",
                source,
                self.plan(source, arguments),
                result,
            ]
            commands["torch"] = (script, self.torch_rounds)
        found = interleaved(commands, self.scratch)
        ours, copy = found["ours"], found["cp"]
        seconds, memory = usage(ours)
        cells = [name, f"{source.stat().st_size / 1e9:.2f} GB", usage(copy)[0], seconds]
        cells += [f"{ours.seconds / copy.seconds:.2f}", memory]
        print_row(*cells, *(usage(found["torch"]) if "torch" in found else ()), *against_earlier(found))

    def conversions(self) -> None:
        print_head("work", "input", "cp", "weightport", "× cp", "memory", "PyTorch", "its memory")
        for work in CONVERSIONS:
            if layout := self.released(work.layout):
                with self.checkpoint(layout, work.input) as source:
                    self.against_cp(work.name, source, work.output, work.arguments, torch=True)

    def transposed(self, name: str, count: int, shape: str) -> None:
        with self.checkpoint(self.made_up(count, shape), ".safetensors") as source:
            path = self.plan(source, ["--target", "as-is"])
            plan = json.loads(path.read_text())
            plan["tensors"] = [
                {"name": tensor["name"], "value": {"op": "permute", "axes": [1, 0], "of": tensor["value"]}}
                for tensor in plan["tensors"]
            ]
            path.write_text(json.dumps(plan))
            self.against_cp(name, source, ".safetensors", ["--plan", path])

    def scaling(self) -> None:
        print_head("work", "input", "cp", "weightport", "× cp", "memory")
        for count in (30, 300):
            with self.checkpoint(self.made_up(count, "4096,1024"), ".pth") as source:
                self.against_cp(f"{count} matrices", source, ".safetensors", ["--target", "as-is"])
            self.transposed(f"{count} matrices, transposed", count, "4096,1024")
        self.transposed("one matrix, transposed", 1, "23200,23200")
        for count in (20_000, 200_000):
            with self.checkpoint(self.made_up(count, "16,16"), ".safetensors") as source:
                self.against_cp(f"{count:,} small tensors", source, ".safetensors", ["--target", "as-is"])

    def alone(self, name: str, *arguments: str | Path) -> None:
        found = interleaved(self.ours(*arguments), self.scratch)
        print_row(name, *usage(found["ours"]), *against_earlier(found))

    def commands(self) -> None:
        print_head("command", "time", "memory")
        if layout := self.released("dinov2-vitl14"):
            with self.checkpoint(layout, ".pth") as source:
                output = self.folder / "converted.safetensors"
                subprocess.run([self.program, "convert", source, output, "--quiet"], check=True)
                os.sync()
                self.alone("`detect`, DINOv2-L", "detect", source)
                self.alone("`verify`, DINOv2-L", "verify", source, output)
                self.alone("`diff`, DINOv2-L with itself", "diff", output, output)
                output.unlink()
        if layout := self.released("llama-3.1-70b"):
            with self.checkpoint(layout, ".safetensors", "--sparse") as source:
                self.alone(
                    "`plan`, Llama 3.1 70B, sparse", "plan", source, "--target=original", "--set=heads=64"
                )

    @contextmanager
    def language_model(self, layout: Path, config: Mapping[str, object], *flags: str) -> Iterator[Path]:
        """With a real tokenizer, since llama.cpp's script takes no other. It is too small, so inexact."""
        from huggingface_hub import hf_hub_download

        with self.checkpoint(layout, ".safetensors", *flags) as weights:
            folder = self.folder / "model"
            folder.mkdir()
            os.link(weights, folder / "model.safetensors")
            (folder / "config.json").write_text(json.dumps(config))
            for name in ("tokenizer.json", "tokenizer_config.json"):
                shutil.copy(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name), folder)
            yield folder
            shutil.rmtree(folder)

    def to_gguf(self, name: str, model: Path, kind: str, theirs: Command) -> None:
        output = self.scratch / "output.gguf"
        rounds = 1 if kind in SLOW_TYPES else self.rounds
        options = ["--inexact", *(["--quantize", kind] if kind else [])]
        commands: dict[str, tuple[Command, int]] = {
            "cp": (["cp", "--reflink=never", model / "model.safetensors", output], rounds),
            "ours": ([self.program, "convert", model, output, *options], rounds),
        }
        if theirs:
            commands["theirs"] = (theirs, 1)
        found = interleaved(commands, self.scratch)
        seconds, memory = usage(found["ours"])
        cells = [
            name,
            usage(found["cp"])[0],
            seconds,
            f"{found['ours'].seconds / found['cp'].seconds:.2f}",
            memory,
        ]
        print_row(*cells, *(usage(found["theirs"]) if theirs else ("", "")))

    def gguf(self) -> None:
        print_head("work", "cp", "weightport", "× cp", "memory", "llama.cpp", "its memory")
        output = self.scratch / "output.gguf"
        if layout := self.released("llama-3.2-1b"):
            with self.language_model(layout, LLAMA_1B) as model:
                if not self.converter:
                    print("skipped: llama.cpp's script, which --converter names", file=sys.stderr)
                script: Command = [
                    sys.executable,
                    self.converter or "",
                    model,
                    "--outtype=bf16",
                    "--outfile",
                    output,
                ]
                self.to_gguf("Llama 3.2 1B", model, "", script if self.converter else [])
                plain = self.folder / "plain.gguf"
                subprocess.run([self.program, "convert", model, plain, "--inexact", "--quiet"], check=True)
                os.sync()
                quantize = Path(os.environ["WEIGHTPORT_LLAMA_CPP"], "bin/llama-quantize")
                cores = str(len(os.sched_getaffinity(0)))
                for kind in QUICK_TYPES + SLOW_TYPES:
                    self.to_gguf(f"the same, `{kind}`", model, kind, [quantize, plain, output, kind, cores])
                plain.unlink()
        if layout := self.released("llama-3.1-70b"):
            rows = [row for row in layout.open() if ".layers." not in row or ".layers.0." in row]
            (self.folder / "layout.tsv").write_text("".join(rows))
            with self.language_model(self.folder / "layout.tsv", ONE_BLOCK_OF_70B, "--sparse") as model:
                self.to_gguf("Llama 3.1 70B's ends and one block, zeros, `q4_k_m`", model, "q4_k_m", [])


def main() -> None:
    tables = ("conversions", "scaling", "commands", "gguf")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", action="append", choices=tables, help="default: all")
    parser.add_argument(
        "--program", type=Path, default=os.environ.get("WEIGHTPORT", ROOT / "build/bin/weightport")
    )
    parser.add_argument(
        "--layouts", type=Path, default=ROOT.parent / "shared/layouts", help="released models' shapes"
    )
    parser.add_argument(
        "--folder", type=Path, default=ROOT / "build", help="on the disk to measure; needs 11 GB"
    )
    parser.add_argument("--earlier", type=Path, help="another build of weightport, to time in the same turns")
    parser.add_argument("--converter", type=Path, help="llama.cpp's convert_hf_to_gguf.py")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--torch-rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        rounds = options.rounds, options.torch_rounds
        programs = options.program, options.earlier, options.converter
        bench = Bench(*programs, options.layouts, Path(folder), *rounds)
        for table in options.table or tables:
            getattr(bench, table)()


if __name__ == "__main__":
    main()
