//! What only Occlum can do: give a quote, and mount an encrypted file system.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tee_format::{Key, SecretBuffer};

/// The host's folder for this job, which holds only ciphertext and public files.
pub const RAW: &str = "/.tee/raw";
/// The same folder as the host names it, from Occlum's working folder.
const RAW_ON_HOST: &str = "../raw";

const GET_QUOTE_SIZE: libc::Ioctl = 0x8004_7307;
const GENERATE_QUOTE: libc::Ioctl = 0xc018_7308;
/// The host states the size, and the broker takes no longer quote.
const MAX_QUOTE_BYTES: u32 = 1 << 15;
/// What Linux gives a thread. Occlum's setting is larger, since a 256th of it must hold the arguments.
const THREAD_STACK_BYTES: u64 = 8 << 20;
/// Occlum writes a file's cached blocks in one go, so a write can fail with this much still free.
const FULL_BELOW_BYTES: u64 = 256 << 10;

#[repr(C)]
struct QuoteRequest {
    report_data: *const [u8; 64],
    size: *mut u32,
    quote: *mut u8,
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub fn quote(report_data: &[u8]) -> io::Result<Vec<u8>> {
    let report_data: &[u8; 64] = report_data.try_into().map_err(io::Error::other)?;
    let device = File::open("/dev/sgx")?;
    let mut size = 0u32;
    // SAFETY: this request writes one `u32`.
    check(unsafe { libc::ioctl(device.as_raw_fd(), GET_QUOTE_SIZE, &raw mut size) })?;
    if !(1..=MAX_QUOTE_BYTES).contains(&size) {
        return Err(io::Error::other(format!("a quote cannot have {size} bytes")));
    }
    let mut quote = vec![0; size as usize];
    let mut request = QuoteRequest { report_data, size: &raw mut size, quote: quote.as_mut_ptr() };
    // SAFETY: the request has Occlum's layout, and `quote` has room for `size` bytes.
    check(unsafe { libc::ioctl(device.as_raw_fd(), GENERATE_QUOTE, &raw mut request) })?;
    Ok(quote)
}

/// Mounts an empty file system under a key that never leaves the enclave. Occlum's own choice of key
/// would be open to any enclave of the same signer, and the host is the signer.
pub fn mount_scratch(number: usize, target: &Path) -> io::Result<()> {
    fs::create_dir(format!("{RAW}/scratch-{number}"))?;
    let options = ending_in_key(&format!("dir={RAW_ON_HOST}/scratch-{number},key="), &Key::random()?);
    let (target, kind) = (CString::new(target.as_os_str().as_bytes())?, c"sefs".as_ptr());
    // SAFETY: all are strings that end in a zero byte.
    check(unsafe { libc::mount(kind, target.as_ptr(), kind, 0, options.expose().as_ptr().cast()) })
}

/// A C string of `start`, then the key as Occlum reads it: `01-23-...-ef`.
fn ending_in_key(start: &str, key: &Key) -> SecretBuffer {
    let mut text = SecretBuffer::zeroed(start.len() + 3 * key.expose().len());
    let (before, digits) = text.expose_mut().split_at_mut(start.len());
    before.copy_from_slice(start.as_bytes());
    digits.fill(b'-');
    for (byte, place) in key.expose().chunks(1).zip(digits.chunks_mut(3)) {
        hex::encode_to_slice(byte, &mut place[..2]).expect("a byte has two digits");
    }
    digits[digits.len() - 1] = 0;
    text
}

/// Stops tools from writing outside the scratch. The root's writable layer has the signer's key, and Occlum
/// enforces no permissions. But each new file there needs a new file in the host's folder for that layer.
pub fn close_root() -> io::Result<()> {
    for written_at_start in ["/etc/hosts", "/etc/hostname", "/etc/resolv.conf"] {
        if fs::exists(written_at_start)? {
            fs::remove_file(written_at_start)?;
        }
    }
    File::open("/")?.sync_all()?;
    fs::set_permissions(format!("{RAW}/root"), Permissions::from_mode(0o555))
}

pub fn disk_is_full() -> bool {
    let (path, mut space) = (CString::new(RAW).expect("it has no zero byte"), MaybeUninit::uninit());
    // SAFETY: `space` is a valid place for the answer, and is read only after success.
    unsafe {
        libc::statfs(path.as_ptr(), space.as_mut_ptr()) == 0 && {
            let space: libc::statfs = space.assume_init();
            space.f_bavail.saturating_mul(space.f_bsize as u64) < FULL_BELOW_BYTES
        }
    }
}

pub fn limit_thread_stacks() -> io::Result<()> {
    let limit = libc::rlimit { rlim_cur: THREAD_STACK_BYTES, rlim_max: THREAD_STACK_BYTES };
    // SAFETY: `limit` is only read.
    check(unsafe { libc::setrlimit(libc::RLIMIT_STACK, &limit) })
}
