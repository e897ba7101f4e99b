//! From a system call's number and arguments to the code that answers it.

use libc::*;
use tee_layer::wire::call;

use crate::Kernel;
use crate::description::State;
use crate::paths::At;
use crate::request::{Outcome, Request, done, refuse, require};

const NO_FOLLOW: i32 = AT_SYMLINK_NOFOLLOW;

impl Kernel {
    pub(crate) fn answer(&mut self, request: &mut Request) -> Outcome {
        let outcome = self.answer_about_descriptors(request);
        self.follow_search(request);
        outcome
    }

    fn answer_about_descriptors(&mut self, request: &mut Request) -> Outcome {
        let (pid, words) = (request.pid, request.message.words);
        let [first, second, third, fourth, _, _] = words.map(|word| word as i32);
        match request.message.call {
            call::READ => self.read(request),
            call::WRITE => self.write(request),
            call::RENEW => self.renew(request),
            SYS_lseek => self.seek(request),
            SYS_getdents64 => self.read_folder(request),
            SYS_tee => self.copy_pipe(request),
            SYS_fallocate => self.allocate(request),
            SYS_ftruncate => {
                let description = self.description(request)?;
                require(description.writes(), EINVAL)?;
                self.resize(&description.inode, words[1])
            }
            // A job's files last only as long as the job, so there is nothing to make durable.
            SYS_fsync | SYS_fdatasync | SYS_sync_file_range | SYS_fadvise64 | SYS_readahead => {
                let kind = self.description(request)?.inode.kind();
                let errno = if request.message.call == SYS_fadvise64 { ESPIPE } else { EINVAL };
                require(matches!(kind, S_IFREG | S_IFDIR), errno).and(done(0))
            }
            SYS_sync | SYS_syncfs => done(0),
            call::MAP => self.map(request),
            call::SHARE => self.share(request),
            call::UNSHARE => self.unshare(pid, words[0]..words[0].saturating_add(words[1])),

            SYS_open => self.open(request, AT_FDCWD, 0, second, words[2]),
            SYS_creat => self.open(request, AT_FDCWD, 0, O_WRONLY | O_CREAT | O_TRUNC, words[1]),
            SYS_openat => self.open(request, first, 1, third, words[3]),
            call::OPEN_TEXT => self.open_text(pid, request.blob(0), first),
            SYS_memfd_create => self.open_text(
                pid,
                &[],
                O_RDWR | if second & MFD_CLOEXEC as i32 != 0 { O_CLOEXEC } else { 0 },
            ),
            SYS_pipe => self.open_pipe(pid, 0),
            SYS_pipe2 => self.open_pipe(pid, second),
            number @ (SYS_eventfd | SYS_eventfd2) => {
                let flags = if number == SYS_eventfd { 0 } else { second };
                let (value, is_semaphore) = (u64::from(first as u32), flags & EFD_SEMAPHORE != 0);
                self.open_nameless(
                    pid,
                    State::Counter { value, is_semaphore, changes: 0 },
                    flags & !EFD_SEMAPHORE,
                )
            }
            SYS_close => self.close(pid, first),
            SYS_close_range => self.close_range(request),
            SYS_dup => done(self.install(pid, self.any_description(pid, first)?, 0)?),
            SYS_dup2 => self.duplicate_to(pid, first, second, 0),
            SYS_dup3 => {
                require(first != second, EINVAL).and_then(|()| self.duplicate_to(pid, first, second, third))
            }
            SYS_fcntl => self.control(request),
            SYS_ioctl => self.device_control(request),
            SYS_flock => self.lock_whole(request),

            SYS_poll => self.poll(request),
            SYS_epoll_create => self.open_nameless(pid, State::Epoll(Vec::new()), 0),
            SYS_epoll_create1 => self.open_nameless(pid, State::Epoll(Vec::new()), first & O_CLOEXEC),
            SYS_epoll_ctl => self.change_interest(request),
            SYS_epoll_wait => self.wait_for_interest(request),

            SYS_socket => self.open_socket(request),
            SYS_socketpair => self.open_socket_pair(request),
            SYS_bind => self.bind(request),
            SYS_listen => self.listen(request),
            SYS_connect => self.connect(request),
            SYS_accept => self.accept(request, 0),
            SYS_accept4 => self.accept(request, fourth),
            SYS_getsockname => self.socket_name(request, false),
            SYS_getpeername => self.socket_name(request, true),
            SYS_shutdown => self.shut_down(request),
            SYS_getsockopt => Ok(done(0)?.with(3, self.socket_option(request)?)),
            SYS_setsockopt => self.socket_option(request).and(done(0)),

            call::SEM_OPEN => self.semaphores.open(request),
            call::SEM_UNLINK => self.semaphores.unlink(request),
            call::SEM_WAIT => self.semaphores.wait(request),
            call::SEM_POST => self.semaphores.post(request),
            call::SEM_VALUE => done(*self.semaphores.value(request)?),
            _ => self.answer_about_processes(request),
        }
    }

    fn answer_about_processes(&mut self, request: &Request) -> Outcome {
        let (pid, uid, gid) = (request.pid, self.account.uid, self.account.gid);
        let thrice =
            |id: u32| (0..3).try_fold(done(0)?, |answer, index| Ok(answer.with(index, id.to_le_bytes())));
        let keeps = |id: u32, count| {
            require((0..count).all(|index| [-1, id as i32].contains(&request.int(index))), EPERM).and(done(0))
        };
        match request.message.call {
            call::FORK => self.fork(request),
            call::BEGIN => self.begin(request),
            call::EXEC => self.exec(request),
            call::EXIT => self.exit(request),
            call::FAIL => self.fail(request),
            call::CONFIRM_ABSENCE => self.confirm_absence(request),
            call::IGNORE_CHILDREN => {
                self.process(pid).ignores_children = request.word(0) != 0;
                done(0)
            }
            call::DOUBTFUL_FAULT => self.note_doubtful_fault(pid),
            SYS_kill => self.kill(request),
            SYS_wait4 => self.wait_for_pid(request),
            SYS_waitid => self.wait_for_id(request),
            SYS_pidfd_open => self.open_process(request),
            SYS_getppid => done(self.process(pid).parent),
            SYS_getpgrp => done(self.process(pid).group),
            SYS_getpgid => done(self.named(request)?.1.group),
            SYS_getsid => done(self.named(request)?.1.session),
            SYS_setpgid => self.set_group(request),
            SYS_setsid => self.new_session(pid),
            SYS_umask => {
                done(std::mem::replace(&mut self.process(pid).umask, request.word(0) as u32 & 0o777))
            }
            SYS_getuid | SYS_geteuid => done(uid),
            SYS_getgid | SYS_getegid => done(gid),
            SYS_getresuid => thrice(uid),
            SYS_getresgid => thrice(gid),
            SYS_getgroups if request.int(0) == 0 => done(1),
            SYS_getgroups => Ok(done(1)?.with(1, gid.to_le_bytes())),
            SYS_setuid => keeps(uid, 1),
            SYS_setgid => keeps(gid, 1),
            SYS_setreuid => keeps(uid, 2),
            SYS_setregid => keeps(gid, 2),
            SYS_setresuid => keeps(uid, 3),
            SYS_setresgid => keeps(gid, 3),
            SYS_times => Ok(done(crate::inode::now() / 10_000_000)?.with(0, [0; size_of::<tms>()])),
            SYS_uname => {
                let fields = ["Linux", &self.account.host.0, "4.18.0", "Gramine", "x86_64", "(none)"];
                Ok(done(0)?.with(0, fields.map(|field| format!("{field:\0<65}")).concat()))
            }
            _ => self.answer_about_paths(request),
        }
    }

    fn answer_about_paths(&mut self, request: &Request) -> Outcome {
        let (pid, word, int) = (request.pid, |index| request.word(index), |index| request.int(index));
        // The path that is this argument, and the one that follows its folder's descriptor.
        let path = |index| At { pid, folder: AT_FDCWD, path: request.blob(index) };
        let at = |index| At { pid, folder: int(index), path: request.blob(index + 1) };
        let open =
            |kernel: &Self| kernel.any_description(pid, int(0)).map(|description| description.inode.clone());
        match request.message.call {
            SYS_stat => self.stat(self.find(path(0), 0)?, 1),
            SYS_lstat => self.stat(self.find(path(0), NO_FOLLOW)?, 1),
            SYS_fstat => self.stat(open(self)?, 1),
            SYS_newfstatat => self.stat(self.find(at(0), int(3))?, 2),
            SYS_statx => self.statx(self.find(at(0), int(2))?),
            SYS_statfs => self.file_system(self.find(path(0), 0)?),
            SYS_fstatfs => self.file_system(open(self)?),
            SYS_access => self.access(self.find(path(0), 0)?, int(1)),
            SYS_faccessat => self.access(self.find(at(0), 0)?, int(2)),
            SYS_faccessat2 => self.access(self.find(at(0), int(3))?, int(2)),
            SYS_chmod => self.set_mode(self.find(path(0), 0)?, word(1)),
            SYS_fchmod => self.set_mode(open(self)?, word(1)),
            SYS_fchmodat => self.set_mode(self.find(at(0), 0)?, word(2)),
            SYS_chown => self.set_owner(self.find(path(0), 0)?, int(1), int(2)),
            SYS_lchown => self.set_owner(self.find(path(0), NO_FOLLOW)?, int(1), int(2)),
            SYS_fchown => self.set_owner(open(self)?, int(1), int(2)),
            SYS_fchownat => self.set_owner(self.find(at(0), int(4))?, int(2), int(3)),
            SYS_utime => {
                let times: Vec<_> = request.fields(1).into_iter().flat_map(|seconds| [seconds, 0]).collect();
                self.set_times(self.find(path(0), 0)?, &times, 1)
            }
            SYS_utimes => self.set_times(self.find(path(0), 0)?, &request.fields(1), 1000),
            SYS_utimensat if word(1) == 0 => self.set_times(open(self)?, &request.fields(2), 1),
            SYS_utimensat => self.set_times(self.find(at(0), int(3))?, &request.fields(2), 1),
            SYS_truncate => {
                let inode = self.find(path(0), 0)?;
                self.permit(&inode, W_OK)?;
                self.resize(&inode, word(1))
            }
            SYS_setxattr..=SYS_fremovexattr => refuse(EOPNOTSUPP),

            SYS_mkdir => self.make_folder(path(0), word(1)),
            SYS_mkdirat => self.make_folder(at(0), word(2)),
            SYS_mknod => self.make_node(path(0), word(1)),
            SYS_mknodat => self.make_node(at(0), word(2)),
            SYS_symlink => self.make_symlink(request.blob(0), path(1)),
            SYS_symlinkat => self.make_symlink(request.blob(0), at(1)),
            SYS_link => self.make_link(path(0), path(1), 0),
            SYS_linkat => self.make_link(at(0), at(2), int(4)),
            SYS_unlink => self.remove(path(0), false),
            SYS_rmdir => self.remove(path(0), true),
            SYS_unlinkat => self.remove(at(0), int(2) & AT_REMOVEDIR != 0),
            SYS_rename => self.rename(path(0), path(1), 0),
            SYS_renameat => self.rename(at(0), at(2), 0),
            SYS_renameat2 => self.rename(at(0), at(2), word(4) as u32),
            SYS_readlink => self.read_link(path(0), 1, int(2)),
            SYS_readlinkat => self.read_link(at(0), 2, int(3)),
            SYS_chdir => self.change_folder(path(0), 0),
            SYS_fchdir => self.change_folder(at(0), AT_EMPTY_PATH),
            SYS_getcwd => self.working_folder(pid, word(1)),
            _ => refuse(ENOSYS),
        }
    }
}
