"""Seeded shell commands, for comparing the runner's shell with bash.

Each command reads `a.txt` and `b.txt`, which hold one number a line, and writes `out`. Under
`set -euo pipefail` bash runs it with status 0 and always writes the same bytes: no pipe closes early,
and no two commands write to one place at once.
"""

import random
import sys

FILTERS = [
    "cat",
    "tac",
    "sort -rn",
    "tr 0-4 a-e",
    "sed -n '1~7p'",
    "tail -n 300",
    "cut -c 1-3",
    "uniq",
    "wc -l",
    "cksum",
    "gzip -n | zcat",
    "awk '{ print NR, $1 }'",
    "cat /dev/stdin",
    "sort /dev/stdin",
]
WORDS = [
    '"$text"',
    "$text",
    '"${text// /_}"',
    "${text#* }",
    '"${text%%.*}"',
    '"${text:2:5}"',
    "${#text}",
    '"${list[@]}"',
    "${list[*]}",
    '"x${list[@]:1}y"',
    '"${#list[@]}"',
    '"${missing:-a  b}"',
    "${missing-}",
    "{1..3}{a,b}",
    "[ab].txt",
    "'*'.txt",
    "$((count * 7 % 5 - 2))",
    "$((count += 1))",
    "''",
    "a\\ b",
]
PRELUDE = "text='one  two.three four'; list=(p 'q r' ''); count=3"


class Generator:
    """Builds commands that write to standard output, and filters that read all of standard input."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.names = 0

    def name(self) -> str:
        self.names += 1
        return f"t{self.names}_"

    def words(self) -> str:
        return " ".join(self.random.choices(WORDS, k=self.random.randint(1, 3)))

    def leaf(self) -> str:
        file = self.random.choice(["a.txt", "b.txt"])
        return self.random.choice(
            [
                f"cat {file}",
                f"tac {file}",
                f"head -n {self.random.randint(0, 40)} {file}",
                f"{{ {self.random.choice(FILTERS)}; }} < {file}",
                f"{{ read -r first; head -n 2; tail -n 3; echo $first; }} < {file}",
                f"echo {self.words()}",
                f"printf '<%s>\\n' {self.words()}",
                f'tr a-z A-Z <<< "$(echo {self.words()})"',
            ]
        )

    def filter(self, depth: int) -> str:
        plain = self.random.choice(FILTERS)
        if depth <= 0:
            return plain
        name = self.name()
        forms = [
            lambda: plain,
            lambda: f"( {self.filter(depth - 1)} | {self.filter(depth - 1)} )",
            lambda: f"{{ seq 2; {self.filter(depth - 1)}; echo end; }}",
            lambda: f'{{ read -r line || true; echo "$line"; {plain}; }}',
            lambda: 'tail -n 3 | while read -r line; do basename -- "/$line.x" .x; done',
            lambda: f"{{ tee {name} | wc -c; cksum < {name}; }}",
        ]
        return self.random.choice(forms)()

    def command(self, depth: int) -> str:
        if depth <= 0:
            return self.leaf()
        name = self.name()

        def inner() -> str:
            return f"{{ {self.command(depth - self.random.randint(1, 2))}; }}"

        forms = [
            lambda: f"{inner()}; {inner()}",
            lambda: f"( {inner()}; {inner()} )",
            lambda: f"{inner()} | {self.filter(depth - 1)}",
            lambda: f"{inner()} | {self.filter(depth - 1)} | {self.filter(0)}",
            lambda: f"for {name} in 1 2; do echo ${name}; {inner()}; done",
            lambda: f"if [ $count -gt {self.random.randint(2, 4)} ]; then {inner()}; else {inner()}; fi",
            lambda: f"case $text in *two*) {inner()} ;; *) echo no ;; esac",
            lambda: f"{name}() {{ local count=9; {inner()}; }}; {name}",
            lambda: f"{inner()} > {name}; {inner()} >> {name}; tac {name}",
            lambda: f"{inner()} > {name}; seq 9 | tee {name}; wc -c < {name}; rm {name}; echo {name}*",
            lambda: f"{inner()} > {name} & {name}=$!; {inner()}; wait ${name}; cat {name}",
            lambda: f"{{ {inner()} >&2; {inner()}; }} 2>&1",
            lambda: f"{{ {inner()} >&3; }} 3>&1 > /dev/null",
            lambda: f"paste <({inner()}) <({inner()})",
            lambda: f'{name}=$({inner()} | tail -n 5); echo "${name}"',
            lambda: f"( trap 'echo left $?' EXIT; {inner()}; exit 3 ) || echo status $?",
            lambda: f"mkdir {name}; {inner()} > {name}/x; mv {name} {name}m; cat {name}m/*; rm -r {name}m",
        ]
        return self.random.choice(forms)()


def generate(seed: int) -> str:
    """The command for this seed, on one line."""
    generator = Generator(seed)
    first, second = generator.command(3), generator.command(1)
    body = generator.random.choice(
        [
            f"( {first}; {second} ) > out",
            f"exec > out; {first}; {second}",
            f"{{ {first}; }} > out; {{ {second}; }} >> out",
            f"{{ {first}; {second}; }} | tee out > /dev/null",
        ]
    )
    return f"{PRELUDE}; {body}"


if __name__ == "__main__":
    sys.stdout.write("".join(generate(seed) + "\0" for seed in range(int(sys.argv[1]))))
