"""Fuzz the RESP request and key parsers with libFuzzer, under ASan and UBSan."""

import argparse
import subprocess
from pathlib import Path

from devtools.machine import CACHE, CHECKOUT, install_packages, run, scratch_directory

SOURCES = CHECKOUT / "extension/src"
TARGET = CHECKOUT / "extension/test/fuzz/resp_parse_fuzzer.c"
# The corpus grows from run to run. An input that fails is left beside it.
FINDINGS = CACHE / "fuzz"
MAX_REQUEST = 64 * 1024

SEEDS = {
    "array": b"*2\r\n$4\r\nECHO\r\n$5\r\nhello\r\n*1\r\n$4\r\nPING\r\n",
    "line": b"AUTH default token\r\n",
    "most-arguments": b"*10921\r\n" + b"$0\r\n\r\n" * 10921,
    "most-words": b"a " * (MAX_REQUEST // 6) + b"\n",
    "longest-argument": b"*1\r\n$65522\r\n" + b"x" * 65522 + b"\r\n",
    "numbers": b'CRUD:app.public.t:{"a":-12.5e+3, "b":0}',
    "escapes": rb'CRUD:app.public.t:{"\u00e9\n":"\ud83d\ude00\"\\\u20ac"}',
    "most-fields": b"CRUD:app.public.t:{" + b",".join([b'"a":1'] * 16) + b"}",
}


def build(directory: Path) -> Path:
    install_packages("clang", "libclang-rt-dev")
    checks = ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all", "-Wall", "-Werror"]
    fuzzer = directory / "fuzzer"
    run("clang", "-O2", "-g", *checks, f"-I{SOURCES}", "-o", fuzzer, TARGET, SOURCES / "resp_parse.c")
    return fuzzer


def seeded(corpus: Path) -> Path:
    corpus.mkdir(parents=True, exist_ok=True)
    for name, content in SEEDS.items():
        (corpus / name).write_bytes(content)
    return corpus


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="how long to run")
    options = [
        f"-max_total_time={parser.parse_args().seconds}",
        f"-max_len={MAX_REQUEST + 1024}",
        f"-artifact_prefix={FINDINGS}/",
        "-entropic_scale_per_exec_time=1",
        "-print_final_stats=1",
    ]
    with scratch_directory() as scratch:
        corpus = seeded(FINDINGS / "corpus")
        return subprocess.run(["nice", "-n19", build(scratch), *options, corpus]).returncode


if __name__ == "__main__":
    raise SystemExit(main())
