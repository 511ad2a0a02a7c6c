//! The release, and the process's memory and files under the names that all Prometheus clients use.

use std::fs;

use rustix::process::{Resource, getrlimit};

use crate::Sheet;

pub fn describe(sheet: &mut Sheet) {
    sheet.gauge("cdc_build_info", "The release", &[("version", env!("CARGO_PKG_VERSION"))]).set(1.0);
    let open_files = fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as u64);
    for (name, help, value) in [
        ("process_resident_memory_bytes", "Resident memory", resident_bytes()),
        ("process_open_fds", "Open files and sockets", open_files),
        ("process_max_fds", "The limit on open files", getrlimit(Resource::Nofile).current),
    ] {
        if let Some(value) = value {
            sheet.gauge(name, help, &[]).set(value as f64);
        }
    }
}

fn resident_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next())?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}
