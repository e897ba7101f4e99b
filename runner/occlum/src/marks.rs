//! Files by which a job's processes tell the runner something. `/dev/shm` is the enclave's own memory.

pub const STARTED: &str = "/dev/shm/.tee-started";
pub const FAILED: &str = "/dev/shm/.tee-failed";

/// Fails the job, whatever the command makes of this process's status. The host is shown `cause`.
pub fn fail_job(cause: &str) {
    if std::fs::write(FAILED, cause).is_err() {
        std::process::abort();
    }
}
