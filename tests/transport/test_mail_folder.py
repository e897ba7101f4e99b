"""Nodes and a broker that share a folder, honest and not."""

import os
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from mail_harness import NAME, ask, messages, serving, until
from needs import skip_without

from snakemake_tee.core.errors import TeeError
from snakemake_tee.transport import folder
from snakemake_tee.transport.client import Cancelled
from snakemake_tee.transport.folder import MAX_REPLY_BYTES, MAX_REQUEST_BYTES, FolderMailbox


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def mail(root):
    (root / ".tee" / "mail").mkdir(parents=True)
    return root / ".tee" / "mail"


@pytest.fixture
def secret(tmp_path):
    path = tmp_path / "secret"
    path.write_bytes(b"secret")
    yield path
    assert path.read_bytes() == b"secret"


def test_many_threads_each_get_their_own_reply_once(root):
    sent = [b"job %d" % number for number in range(200)]
    with serving(FolderMailbox(root)) as broker, ThreadPoolExecutor(20) as pool:
        assert list(pool.map(lambda message: ask(root, message), sent)) == [m.upper() for m in sent]
    assert sorted(broker.asked) == sorted(sent)
    assert [path.name for path in (root / ".tee" / "mail").iterdir()] == ["heartbeat"]


def test_three_round_trips_to_an_idle_broker_take_under_100_ms(root):
    def job():
        time.sleep(0.3)
        started = time.monotonic()
        assert [ask(root, b"a") for _ in range(3)] == [b"A"] * 3
        return time.monotonic() - started

    with serving(FolderMailbox(root)):
        assert any(job() < 0.1 for _ in range(5))


@pytest.mark.parametrize("stale_heartbeat", [False, True])
def test_a_node_says_once_that_the_broker_is_away_and_waits_for_it(root, mail, stale_heartbeat):
    if stale_heartbeat:
        (mail / "heartbeat").write_text("still")
        os.utime(mail / "heartbeat", (time.time() + 9999,) * 2)
    away = []
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(ask, root, b"a", lambda: away.append(1), away_after=0.1)
        until(lambda: away)
        time.sleep(0.3)
        with serving(FolderMailbox(root)):
            assert reply.result() == b"A"
    assert away == [1]


def test_a_changing_heartbeat_means_present_whatever_its_date(root, mail):
    away = []
    (mail / "heartbeat").write_text("first")
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(ask, root, b"a", lambda: away.append(1), patience=1.5, away_after=1)
        while not reply.done():
            (mail / "next").write_text(os.urandom(8).hex())
            os.utime(mail / "next", (0, 0))
            (mail / "next").replace(mail / "heartbeat")
            time.sleep(0.05)
    assert isinstance(reply.exception(), Cancelled)
    assert (away, messages(root)) == ([], [])


def test_the_broker_beats(root, mail, monkeypatch):
    monkeypatch.setattr(folder, "BEAT_SECONDS", 0.01)
    with serving(FolderMailbox(root)):
        until((mail / "heartbeat").exists)
        first = (mail / "heartbeat").read_bytes()
        until(lambda: (mail / "heartbeat").read_bytes() != first)


def test_a_reply_to_a_cancelled_request_is_not_left_behind(root, mail):
    (mail / f"{NAME}.request").write_bytes(b"a")
    mailbox = FolderMailbox(root)
    (request,) = mailbox.poll()
    (mail / f"{NAME}.request").unlink()
    mailbox.reply(request.name, b"A")
    assert messages(root) == []


def test_a_restart_delivers_only_what_was_not_answered(root, mail):
    for digit in "12":
        (mail / f"{digit * 32}.request").write_text(digit)
    mailbox = FolderMailbox(root)
    first, second = mailbox.poll()
    mailbox.reply(first.name, b"done")
    assert FolderMailbox(root).poll() == [second]


def test_a_node_asks_again_after_the_mailbox_is_cleared(root, mail):
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(ask, root, b"a")
        until(lambda: messages(root))
        mail.rename(root / "gone")
        with serving(FolderMailbox(root)):
            assert reply.result() == b"A"


def test_what_killed_nodes_left_is_swept_but_pending_requests_stay(root, mail, monkeypatch):
    monkeypatch.setattr(folder, "ABANDONED_SECONDS", 0)
    for name in (f"{NAME}.request", f"{NAME}.reply", f"{'1' * 32}.partial", f"{'2' * 32}.request"):
        (mail / name).write_text("x")
    mailbox = FolderMailbox(root)
    mailbox.poll()
    assert len(messages(root)) == 3
    mailbox.poll()
    assert sorted(os.listdir(mail)) == [f"{'2' * 32}.request", "heartbeat"]


def sparse(path, size):
    path.touch()
    os.truncate(path, size)


def device(path, _):
    try:
        os.mknod(path, stat.S_IFCHR | 0o666, os.stat("/dev/zero").st_rdev)
    except PermissionError:
        skip_without("root", "making a device needs root")


@pytest.mark.parametrize(
    ("plant", "words"),
    [
        (lambda path, secret: path.symlink_to(secret), b"not a regular file"),
        (lambda path, secret: path.hardlink_to(secret), b"not a regular file"),
        (lambda path, _: os.mkfifo(path), b"not a regular file"),
        (lambda path, _: path.mkdir(), b"not a regular file"),
        (device, b"not a regular file"),
        (lambda path, _: path.touch(), b"is empty"),
        (lambda path, _: sparse(path, MAX_REQUEST_BYTES + 1), b"larger than 4 MiB"),
        (lambda path, _: sparse(path, 1 << 40), b"larger than 4 MiB"),
    ],
)
def test_a_bad_request_is_refused_and_serving_goes_on(root, mail, secret, plant, words):
    plant(mail / f"{NAME}.request", secret)
    with serving(FolderMailbox(root)) as broker:
        assert ask(root, b"a") == b"A"
    assert words in (mail / f"{NAME}.reply").read_bytes()
    assert broker.asked == [b"a"]


@pytest.mark.parametrize(
    "plant",
    [
        lambda path, secret: path.symlink_to(secret),
        lambda path, _: path.mkdir(),
        lambda path, _: os.mkfifo(path),
    ],
)
def test_things_planted_where_the_broker_writes(root, mail, secret, plant):
    (mail / f"{NAME}.request").write_bytes(b"a")
    plant(mail / "heartbeat", secret)

    def answer(message):
        if message == b"a":
            plant(mail / f"{NAME}.reply", secret)
        return b"written"

    with serving(FolderMailbox(root), answer) as broker:
        assert ask(root, b"b") == b"written"
    assert broker.asked == [b"a", b"b"]


def test_other_names_are_ignored(root, mail):
    for name in ("x.request", f"{'G' * 32}.request", f"{NAME}.request\n", f"{NAME}0.request", "\udcff"):
        (mail / name).write_text("x")
    assert FolderMailbox(root).poll() == []
    with pytest.raises(ValueError, match="not the name"):
        FolderMailbox(root).reply("../escape", b"x")


@pytest.mark.parametrize("kind", ["link", "fifo"])
@pytest.mark.parametrize("place", [".", ".tee", ".tee/mail"])
def test_a_replaced_folder_is_not_followed_and_serving_resumes(root, mail, tmp_path, place, kind):
    mailbox, outside = FolderMailbox(root), tmp_path / "outside"
    outside.mkdir()
    (root / place).rename(tmp_path / "aside")
    (root / place).symlink_to(outside) if kind == "link" else os.mkfifo(root / place)
    with serving(mailbox) as broker:
        broker.said("cannot reach")
        (root / place).unlink()
        (tmp_path / "aside").rename(root / place)
        assert ask(root, b"a") == b"A"
    assert list(outside.iterdir()) == []


def test_a_node_explains_an_unusable_mailbox(root, tmp_path):
    (root / ".tee").symlink_to(tmp_path)
    with pytest.raises(TeeError, match="not a link"):
        ask(root, b"a")


@pytest.mark.parametrize(("files", "size", "taken"), [(100, 1, 64), (6, MAX_REQUEST_BYTES, 4)])
def test_one_poll_is_bounded(root, mail, files, size, taken):
    for number in range(files):
        sparse(mail / f"{number:032x}.request", size)
    assert [request.name for request in FolderMailbox(root).poll()] == [f"{n:032x}" for n in range(taken)]


def test_a_node_refuses_oversized_messages_both_ways(root, mail):
    with pytest.raises(TeeError, match="4 MiB"):
        ask(root, bytes(MAX_REQUEST_BYTES + 1))
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(ask, root, b"a")
        until(lambda: messages(root))
        sparse(mail / "huge", MAX_REPLY_BYTES + 1)
        (mail / "huge").rename((mail / messages(root)[0]).with_suffix(".reply"))
        with pytest.raises(TeeError, match="larger than 64 MiB"):
            reply.result()
    assert messages(root) == []


def test_a_failing_answer_is_told_to_the_owner_and_not_to_the_cluster(root):
    def answer(message):
        if message == b"crash":
            raise OSError("private \x1b[2J")
        return bytes(int(message))

    with serving(FolderMailbox(root), answer) as broker:
        assert ask(root, b"crash") == b"refused: the broker failed on this request; its own output says why"
        assert b"larger than 64 MiB" in ask(root, b"%d" % (MAX_REPLY_BYTES + 1))
        assert ask(root, b"2") == bytes(2)
    assert r"failed to answer a request: OSError: private \x1b[2J" in broker.statuses


@pytest.mark.parametrize("mode", [0o700, 0o2770, 0o1777])
def test_the_mailbox_is_shared_like_the_project_whatever_the_umask(root, mode):
    root.chmod(mode)
    previous = os.umask(0o077)
    try:
        with FolderMailbox(root).connect(threading.Event()) as session:
            session.poll()
    finally:
        os.umask(previous)
    modes = [
        stat.S_IMODE((root / name).stat().st_mode) for name in (".tee", ".tee/mail", ".tee/mail/heartbeat")
    ]
    assert modes == [mode & 0o2777, mode & 0o2777, 0o644]


def test_a_mailbox_below_an_unshared_tee_folder_is_shared_like_the_project(root):
    (root / ".tee").mkdir(0o755)
    root.chmod(0o777)
    FolderMailbox(root).poll()
    assert stat.S_IMODE((root / ".tee" / "mail").stat().st_mode) == 0o777


def test_nodes_that_create_the_mailbox_at_once_leave_it_shared(tmp_path):
    def enter(root):
        together.wait()
        with suppress(FileNotFoundError), folder.opened(str(root)):
            return root

    together = threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        for number in range(50):
            root = tmp_path / str(number)
            root.mkdir()
            root.chmod(0o777)
            assert root in list(pool.map(enter, [root] * 8))
            modes = {str(path.relative_to(root)): path.stat().st_mode & 0o777 for path in root.rglob("*")}
            assert modes == {".tee": 0o777, ".tee/mail": 0o777}
