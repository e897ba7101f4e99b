"""Files, pipes, processes and signals under real Gramine, against Linux."""

import re
import shutil
import subprocess
from base64 import b64encode
from pathlib import Path

import pipe_rules
import pytest
from needs import needs_commands
from twin import ENVIRONMENT, Twin, python

C_SOURCE = r"""
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
int main(void) {
    char line[99];
    if (!fork()) return fputs("child\n", stdout) < 0;
    wait(0);
    for (FILE *file = fopen("in", "r"); fgets(line, sizeof line, file);) fputs(line, stdout);
}
"""
VECTOR_SOURCE = r"""
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>
static void handler(int signal) { asm volatile("vzeroall"); }
int main(void) {
    long before[4] = {1, 2, 3, 4}, after[4], pid = getpid(), call = SYS_tgkill;
    signal(SIGUSR1, handler);
    asm volatile("vmovdqu %2, %%ymm7; syscall; vmovdqu %%ymm7, %1" : "+a"(call), "=m"(after)
        : "m"(before), "D"(pid), "S"(pid), "d"(SIGUSR1) : "rcx", "r11", "xmm7");
    printf("%ld %ld %ld %ld %ld\n", call, after[0], after[1], after[2], after[3]);
}
"""
INTERRUPTED_SOURCE = r"""
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
static void handler(int signal) {}
void leave_handler(void);
asm(".fill 200, 1, 0x90; leave_handler: mov $15, %eax; syscall; ret");
int main(void) {
    void *action[4] = {handler, (void *) (1 << 26), leave_handler};
    int ends[2];
    syscall(13, SIGALRM, &action, 0, 8), pipe(ends), alarm(1);
    long count = read(ends[0], ends, 1);
    printf("%ld %m\n", count);
}
"""
STACK_SOURCE = r"""
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
int main(void) {
    volatile char deep[7 << 20];
    struct rlimit limit;
    getrlimit(RLIMIT_STACK, &limit);
    for (long at = 0; at < sizeof deep; at += 4096) deep[at] = 7;
    if (fork()) wait(0);
    printf("%d %d\n", deep[0], limit.rlim_cur >= 8 << 20);
}
"""
# The threads are not joined, so all their stacks stay mapped.
THREADS_SOURCE = r"""
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
void *discard(void *unused) {
    char *other = mmap(0, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    other[0] = 1;
    madvise(other, 1 << 16, MADV_DONTNEED);
    putchar('0' + other[0]);
    return unused;
}
int main(void) {
    pthread_t thread;
    for (int count = 0; count < 24; count++) pthread_create(&thread, 0, discard, 0), usleep(50000);
}
"""
GO_SOURCE = """
package main
import ("fmt"; "os"; "os/exec"; "sync")
func main() {
    var group sync.WaitGroup
    for n := 0; n < 4; n++ {
        group.Add(1)
        go func(n int) {
            defer group.Done()
            text, _ := os.ReadFile("in")
            os.WriteFile(fmt.Sprint("p", n), text, 0666)
        }(n)
    }
    group.Wait()
    sorted, err := exec.Command("sort", "p0", "p1", "p2", "p3").Output()
    fmt.Println(string(sorted), err)
}
"""
JAVA_SOURCE = """
public class Starts {
    public static void main(String[] none) throws Exception {
        Process sort = new ProcessBuilder("sort", "in").start();
        System.out.write(sort.getInputStream().readAllBytes());
        System.out.println(sort.waitFor());
    }
}
"""


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    twin = Twin(tmp_path_factory.mktemp("linux"), "gramine")
    twin.write("in", "b\na\nc\n", twin.raw)
    twin.write("Starts.java", JAVA_SOURCE, twin.raw)
    shutil.copy(Path(__file__).with_name("file_calls.py"), twin.raw)
    return twin.give(public=["file_calls.py", "Starts.java"])


def compiled(source, linking, folder):
    subprocess.run(["cc", linking, "-o", folder / "tool", "-xc", "-"], input=source, text=True, check=True)
    return folder / "tool"


@pytest.mark.parametrize("seed", range(25))
def test_generated_file_calls_from_several_processes(twin, seed):
    assert twin.compare(f"python3 file_calls.py {seed} files > out; rm -r files").count(b"\n") > 500


CASES = {
    "timeout": "timeout 1 sh -c 'echo written; exec sleep 30' > out || echo $? >> out",
    "killed": "mkfifo p; timeout -s9 3 perl -e 'syswrite STDOUT, 1 x 3e3 for 1..900; <>' > out <> p || :",
    "kill": "sleep 30 & kill $!; wait $! || echo $? > out",
    "real shell": "trap 'echo signal >> out' USR1; declare -A m=([k]=v); kill -USR1 $$; echo ${m[k]} >> out",
    "coprocess": "coproc sed -u s/a/b/; echo aa >&${COPROC[1]}; read -r x <&${COPROC[0]}; echo $x > out",
    "cleared environment": "env -i /bin/sh -c 'echo $0' > out",
    "modes": "cp in a; chmod 640 a; touch -d @86400 a; stat -c '%a %Y' a > out",
    "archive": "mkdir d; cp in d; ln -s in d/l; tar -cf t d; rm -r d; tar -xf t; cat d/l > out",
    "account": "id -un > out; id -gn >> out; uname -n >> out",
    "pool": python("import multiprocessing as m\nwith m.Pool(2) as p: print(p.map(abs, range(-9, 0)))"),
    "terminated pool": python(
        "import multiprocessing as m, time\np = m.Pool(2); p.map_async(time.sleep, [30, 30])\n"
        "time.sleep(0.3); p.terminate(); p.join(); print('ended')"
    ),
    "spawned executor": python(
        "import concurrent.futures as c, multiprocessing as m, sys\ndel sys.modules['__main__'].__file__\n"
        "with c.ProcessPoolExecutor(2, m.get_context('spawn')) as p: print(list(p.map(abs, [-1, -2])))"
    ),
    "threads that start tools": python(
        "import concurrent.futures as c, subprocess as s\n"
        "print(list(c.ThreadPoolExecutor(4).map(lambda n: s.getoutput(f'head -{n} in'), range(8))))"
    ),
    "asyncio": python(
        "import asyncio as a\nasync def main():\n"
        " p = await a.create_subprocess_exec('sort', 'in', stdout=-1)\n"
        " print(await p.communicate(), p.returncode)\na.run(main())"
    ),
    "interrupted read": python(
        "import os, signal\nsignal.signal(signal.SIGALRM, lambda *_: 1 / 0); signal.setitimer(0, 0.1)\n"
        "try: os.read(os.pipe()[0], 1)\nexcept ZeroDivisionError: print('interrupted')"
    ),
    "passed descriptor": python(
        "import os, socket\na, b = socket.socketpair()\n"
        "if not os.fork(): socket.send_fds(a, [b'x'], [os.open('in', 0)]); os._exit(0)\n"
        "print(os.read(socket.recv_fds(b, 1, 1)[1][0], 9), os.wait()[1])"
    ),
    "long writes from threads": python(
        "import concurrent.futures as c, os\nlog = os.open('a', os.O_WRONLY | os.O_CREAT | os.O_APPEND)\n"
        "list(c.ThreadPoolExecutor(4).map(lambda n: os.write(log, bytes([n]) * 2**20), range(16)))\n"
        "file = open('a', 'rb'); print([len(set(file.read(2**20))) for _ in range(16)])"
    ),
    "exec with a lease": python(
        "import os\nfor _ in range(999): os.write(1, bytes(3000))\nos.execvp('cat', ['cat', 'in'])"
    ),
    "private mapping": python(
        "import mmap, os\nfile = os.open('a', os.O_RDWR | os.O_CREAT); os.write(file, b'old')\n"
        "m = mmap.mmap(file, 0, mmap.MAP_PRIVATE, mmap.PROT_READ); os.pwrite(file, b'new', 0); print(m[:])"
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_command_gives_bashs_bytes(twin, case):
    assert twin.compare(CASES[case])


@needs_commands("Rscript")
def test_r_starts_tools_and_forks(twin):
    code = 'print(system("sort in", intern=TRUE)); print(unlist(parallel::mclapply(1:4, sqrt, mc.cores=2)))'
    twin.compare(f"sort in; Rscript -e '{code}' > out")


@needs_commands("java", "javac")
def test_java_starts_a_tool(twin):
    assert twin.compare("sort in; java Starts.java > out") == b"a\nb\nc\n0\n"


@needs_commands("cc")
@pytest.mark.parametrize("linking", ["-static", "-static-pie", "-no-pie"])
def test_a_static_program(twin, tmp_path, linking):
    assert twin.compare(f"{compiled(C_SOURCE, linking, tmp_path)} > out") == b"child\nb\na\nc\n"


@needs_commands("cc")
def test_a_signal_at_a_system_call_keeps_the_whole_vector_registers(twin, tmp_path):
    assert twin.compare(f"{compiled(VECTOR_SOURCE, '-static', tmp_path)} > out") == b"0 1 2 3 4\n"


@needs_commands("cc")
def test_a_program_and_its_child_have_the_usual_stack(twin, tmp_path):
    assert twin.compare(f"{compiled(STACK_SOURCE, '-static', tmp_path)} > out") == b"7 1\n7 1\n"


@needs_commands("cc")
def test_a_thread_that_ends_leaves_its_stack_untouched_but_other_memory_is_discarded(twin, tmp_path):
    with twin.started(f"{compiled(THREADS_SOURCE, '-pthread', tmp_path)} > out") as step:
        step.finish()
    assert twin.unseal("out") == b"0" * 24
    assert step.record.peak_memory_bytes < 24 * (8 << 20) / 2


@needs_commands("cc")
def test_a_program_can_load_a_library_that_asks_for_an_executable_stack(twin, tmp_path):
    library = tmp_path / "libold.so"
    building = ["cc", "-shared", "-zexecstack", "-o", library, "-xc", "-"]
    subprocess.run(building, input=b"int answer(void) { return 42; }", check=True)
    source = '#include <stdio.h>\nint answer(void);\nint main(void) { printf("%d", answer()); }'
    linking = ["cc", "-o", tmp_path / "tool", "-xc", "-", f"-L{tmp_path}", "-lold", f"-Wl,-rpath,{tmp_path}"]
    subprocess.run(linking, input=source.encode(), check=True)
    assert twin.compare(f"{tmp_path}/tool > out") == b"42"


def test_mapping_as_the_dynamic_loader_does_follows_the_descriptor(twin):
    code = """
import ctypes, mmap, os
libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_void_p
def mapped(): return libc.mmap(None, 4, mmap.PROT_READ, mmap.MAP_PRIVATE | mmap.MAP_DENYWRITE, 9, None)
for file in [os.open(name, os.O_RDONLY) for name in ("in", "Starts.java", "file_calls.py")]:
    os.dup2(file, 9); print(*(ctypes.string_at(place, 4) for place in [mapped(), mapped()]))
"""
    assert len(set(twin.compare(python(code)).splitlines())) == 3


@needs_commands("cc")
def test_a_signal_interrupts_a_static_programs_wait(twin, tmp_path):
    assert (
        twin.compare(f"{compiled(INTERRUPTED_SOURCE, '-static', tmp_path)} > out")
        == b"-1 Interrupted system call\n"
    )


@pytest.mark.parametrize(
    "use",
    [
        "echo a > p & read line < p; wait; echo $line > out",
        "sort < p > out | cat in > p",
        "sh -c 'exec > p; cat in' & sort p > out; wait",
    ],
    ids=["builtins", "pipeline", "script"],
)
def test_the_shell_opens_a_fifo_that_a_tool_made(twin, use):
    assert twin.compare(f"perl -MPOSIX -e 'mkfifo q(p), 0600'; {use}; rm p")


@needs_commands("go")
@pytest.mark.parametrize("linking", ["internal", "external"])
def test_a_go_program(twin, tmp_path, linking):
    (tmp_path / "tool.go").write_text(GO_SOURCE)
    subprocess.run(["go", "build", f"-ldflags=-linkmode={linking}", "tool.go"], cwd=tmp_path, check=True)
    assert twin.compare(f"sort in; {tmp_path}/tool > out").endswith(b"c\n <nil>\n")


def test_a_system_call_that_bypasses_the_layer_fails(twin):
    """Code that is made while a program runs is not searched for system calls."""
    code = (
        "import ctypes as c, mmap, os\n"
        "code = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, 7); code.write(bytes.fromhex('4889c80f05c3'))\n"
        "call = c.CFUNCTYPE(*[c.c_long] * 5)(c.addressof(c.c_char.from_buffer(code)))\n"
        "room = c.addressof(name := c.create_string_buffer(b'in', 9))\n"
        "print(call(os.open('in', 0), room, 2, 0), call(1, room, 2, 1), call(room, 0, 0, 2))"
    )
    assert twin.confidential(python(code)) == b"-9 -9 -2\n"


def test_a_crash_fails_the_job_even_if_the_command_goes_on(twin):
    assert "a tool crashed" in twin.failure("perl -e 'print unpack(q(p), pack(q(Q), 8))' || echo $? > out")


def test_a_process_that_is_killed_while_it_spawns_fails_the_job(twin):
    spawn = (
        "import os; os.posix_spawn('/bin/sh', ['sh'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, 'p', 0, 0)])"
    )
    command = f'mkfifo p; timeout --foreground -s9 8 python3 -c "{spawn}" | cat > out'
    assert "while it was starting another" in twin.failure(command)


def test_discarding_changed_pages_of_a_file_fails_clearly(twin):
    code = "import mmap, os\nm = mmap.mmap(os.open('in', 0), 0, mmap.MAP_PRIVATE); m[0] = 1; m.madvise(4)"
    assert "discarded pages" in twin.failure(python(code))


@pytest.mark.parametrize("end", ["os._exit(0)", "os.execvp('true', ['true'])"])
@pytest.mark.parametrize("memory", ["mmap.mmap(-1, 9)", "mmap.mmap(os.open('a', os.O_RDWR), 0)"])
def test_memory_that_two_processes_would_write_fails_clearly(twin, memory, end):
    code = f"import mmap, os\nm = {memory}\nif not os.fork(): m[0] = 1; {end}\nos.wait(); print(m[0])"
    assert "would share memory" in twin.failure(f"cp in a; {python(code)}")


@pytest.mark.parametrize("shell", ["", ": $BASH_VERSION; "], ids=["own shell", "real bash"])
class TestMissingTool:
    @pytest.mark.parametrize(
        "command",
        [
            "$(echo no)where 2> /dev/null || echo $? > out",
            "env $(echo no)where 2> /dev/null || echo $? > out",
            """perl -e 'print system("no" . "where --version 2> /dev/null")' > out""",
        ],
    )
    def test_may_be_tried_if_a_plain_run_lacks_it_too(self, twin, shell, command):
        assert twin.compare(shell + command, environment=ENVIRONMENT | {"PATH": "/no/such/bin:/usr/bin"})

    @pytest.mark.parametrize("start", ["PATH=$f:/usr/bin; $t", "env PATH=$f:/usr/bin $t", "$f/$t"])
    def test_fails_the_job_if_a_plain_run_has_it(self, twin, shell, start, tmp_path):
        shutil.copy("/usr/bin/pwd", tmp_path / "tool")
        command = f"{shell}echo {tmp_path} tool > names; read f t < names; {start} > out || true"
        assert twin.plain(command)
        assert re.search("status 127|shell stopped", twin.failure(command))

    def test_does_not_excuse_a_program_that_did_not_load(self, twin, shell, tmp_path):
        subprocess.run(["cc", "-shared", "-o", tmp_path / "libgone.so", "-xc", "/dev/null"], check=True)
        tool = compiled("int main(void) {}", f"-Wl,--no-as-needed,-L{tmp_path},-lgone", tmp_path)
        copy = f"base64 -d > tool <<< {b64encode(tool.read_bytes()).decode()}; chmod +x tool"
        command = f"{shell}{copy}; $(echo no)where || true; $(echo ./to)ol > out || true"
        assert re.search("status 127|libgone", twin.failure(command))


def test_a_large_process_forks_and_both_sides_keep_their_memory(twin):
    code = """
import hashlib, mmap, os, random
sparse = mmap.mmap(-1, 400 << 20, mmap.MAP_PRIVATE); sparse[300 << 20] = 7
dense = bytearray(random.Random(1).randbytes(1 << 20) * 300)
for _ in range(2):
    if child := os.fork():
        os.waitpid(child, 0)
    dense[-1] ^= 1
    print(hashlib.sha256(dense).hexdigest(), sparse.find(b"\\7"), flush=True)
"""
    assert twin.compare(python(code)).count(b"\n") == 6


def test_trivial_tools_start_no_enclave(twin):
    twin.compare('mkdir -p d/e; echo a > d/f; mv d/f "$(basename x/out)"; rm -r d')
    twin.compare("sort in | uniq > out")
    assert [record["processes"] for record in twin.records()[-2:]] == [1, 3]


def test_the_rules_of_pipes_catch_a_breach():
    socket, hello = "".join(f"\\x{byte:02x}" for byte in b"socket:[1]"), r"\x84\x03\x00\x00"
    writes = [(1, 80), (2, 16_385), (1, 5)]
    trace = "\n".join(f'{pid} write(3<{socket}>, "{hello}"..., {size}) = {size}' for pid, size in writes)
    assert [text.split(":")[0] for text in pipe_rules.breaches(trace)] == [
        "a write is longer than a record",
        "a session has two users",
    ]
