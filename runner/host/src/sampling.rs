//! What a job's processes use, from samples of `/proc`.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use procfs::WithCurrentSystemInfo;
use procfs::process::{Process, Stat};
use serde::{Deserialize, Serialize};

/// Peaks are sampled, so they are unknown for a command that ends before the first sample.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Usage {
    pub cpu_seconds: f64,
    pub peak_memory_bytes: u64,
    /// The largest of one process, which is what must fit in an enclave.
    peak_address_bytes: Option<u64>,
    peak_threads: Option<u64>,
    processes: Option<usize>,
    /// The most at one time, each of which is an enclave under Gramine.
    peak_processes: Option<usize>,
}

pub struct Sampler {
    pub whole: Usage,
    /// Since it was last taken.
    pub lap: Usage,
    /// The CPU time that each process had used when it was last seen.
    cpu: HashMap<i32, Duration>,
    /// The same in the coarse ticks of `/proc`, in which a process that only polls stays idle.
    ticks: HashMap<i32, u64>,
    pub last_birth: Instant,
    pub last_activity: Instant,
}

impl Sampler {
    pub fn new() -> Self {
        let (cpu, ticks, now, nothing) = (HashMap::new(), HashMap::new(), Instant::now(), Usage::default());
        Self { whole: nothing, lap: nothing, cpu, ticks, last_birth: now, last_activity: now }
    }

    pub fn sample(&mut self, processes: impl Iterator<Item = Process>) {
        let (mut threads, mut memory, mut addresses, mut living) = (0, 0, 0, 0);
        let (mut cpu, known, mut most_resident) = (Duration::ZERO, self.ticks.len(), 0);
        for stat in processes.filter_map(|process| process.stat().ok()) {
            threads += stat.num_threads as u64;
            memory += stat.rss_bytes().get();
            let (mapped, resident) = own_peaks(&stat);
            (addresses, most_resident) = (addresses.max(mapped), most_resident.max(resident));
            living += usize::from(stat.vsize > 0);
            if let Ok(used) = clock_getcpuclockid(Pid::from_raw(stat.pid)).and_then(|clock| clock.now()) {
                let earlier = self.cpu.insert(stat.pid, used.into());
                cpu += Duration::from(used).saturating_sub(earlier.unwrap_or_default());
                if earlier.is_none() {
                    self.last_birth = Instant::now();
                }
            }
            let ticks = stat.utime + stat.stime;
            if self.ticks.insert(stat.pid, ticks) != Some(ticks) {
                self.last_activity = Instant::now();
            }
        }
        for usage in [&mut self.whole, &mut self.lap].into_iter().filter(|_| threads > 0) {
            usage.cpu_seconds += cpu.as_secs_f64();
            usage.peak_memory_bytes = usage.peak_memory_bytes.max(memory).max(most_resident);
            usage.peak_address_bytes = usage.peak_address_bytes.max(Some(addresses));
            usage.peak_threads = usage.peak_threads.max(Some(threads));
            usage.processes = Some(usage.processes.unwrap_or(0) + self.ticks.len() - known);
            usage.peak_processes = usage.peak_processes.max(Some(living));
        }
    }
}

/// The most bytes mapped, and resident. Linux remembers these, so a peak between two samples counts too.
fn own_peaks(stat: &Stat) -> (u64, u64) {
    let status = Process::new(stat.pid).and_then(|process| process.status());
    let peaks = status.ok().and_then(|status| status.vmpeak.zip(status.vmhwm));
    peaks.map_or((stat.vsize, 0), |(mapped, resident)| (mapped << 10, resident << 10))
}
