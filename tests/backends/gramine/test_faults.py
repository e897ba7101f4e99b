"""A tool's own handler for a fault must not turn one that the host caused into an ordinary failure."""

import signal
import subprocess
import threading
import time
from contextlib import suppress

import psutil
import pytest
from needs import needs_commands
from twin import Twin

from snakemake_tee.core.errors import TeeError

SOURCE = r"""
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>
static const char *ending;
static sigjmp_buf before;
static void handler(int number) {
    if (!strcmp(ending, "recover")) siglongjmp(before, 1);
    if (!strcmp(ending, "exit")) _exit(3);
    if (!strcmp(ending, "exec")) execlp("false", "false", NULL);
    signal(number, SIG_DFL);
    raise(strcmp(ending, "kill") ? number : SIGKILL);
}
int main(int count, char **words) {
    ending = words[2];
    signal(SIGSEGV, handler), signal(SIGFPE, handler), signal(SIGILL, handler);
    if (sigsetjmp(before, 1)) return 0;
    if (!strcmp(words[1], "null")) *(volatile int *)8 = 0;
    if (!strcmp(words[1], "instruction")) __builtin_trap();
    for (;;) {}
}
"""
pytestmark = needs_commands("cc")


@pytest.fixture
def twin(tmp_path):
    return Twin(tmp_path, "gramine").give()


@pytest.fixture(scope="module")
def tool(tmp_path_factory):
    tool = tmp_path_factory.mktemp("tools") / "tool"
    subprocess.run(["cc", "-xc", "-", "-o", tool], input=SOURCE, text=True, check=True)
    return tool


def send_when_busy(step, number):
    """To the job's process that spins in its own code."""
    while step.process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            for process in psutil.Process(step.process.pid).children(recursive=True):
                if process.cpu_times().user > 1:
                    return process.send_signal(number)
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("number", "ending"),
    [*((signal.SIGSEGV, ending) for ending in ("raise", "exit", "kill", "exec")), (signal.SIGFPE, "exit")],
)
def test_a_fault_that_the_host_sends_fails_the_job(twin, tool, number, ending):
    command = f"{tool} spin {ending} || true; echo unfinished > out"
    with pytest.raises(TeeError, match="a tool crashed"), twin.started(command) as step:
        threading.Thread(target=send_when_busy, args=[step, number]).start()
        step.finish()
    assert not (twin.project / "out").exists()


def test_a_fault_in_the_runners_shell_ends_the_runner(twin):
    with pytest.raises(TeeError), twin.started("while :; do :; done") as step:
        threading.Thread(target=send_when_busy, args=[step, signal.SIGSEGV]).start()
        step.finish()


def test_a_bad_instruction_fails_the_job_since_the_host_can_turn_instructions_off(twin, tool):
    assert "a tool crashed" in twin.failure(f"{tool} instruction exit || echo $? > out")


def test_a_tool_handles_its_own_bad_access_as_under_linux(twin, tool):
    assert twin.compare(f"{tool} null exit || echo $? > out") == b"3\n"


def test_a_tool_may_try_an_instruction_and_go_on(twin, tool):
    assert twin.compare(f"{tool} instruction recover; echo $? > out") == b"0\n"
