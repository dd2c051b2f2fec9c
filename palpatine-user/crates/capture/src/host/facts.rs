//! What this machine is: its name, its kernel and its CPUs.

use std::collections::BTreeMap;
use std::fs;

use nix::sys::utsname::uname;

use crate::host::{cpus, procfs};

/// The facts that a recording keeps of its host. Those that can't be found are left out.
pub fn labels() -> BTreeMap<String, String> {
    let names = uname().ok();
    let host = names.map(|names| names.nodename().to_string_lossy().into_owned());
    let kernel = names.map(|names| names.release().to_string_lossy().into_owned());
    let cpu = procfs::first_cpu();
    let labels = [
        ("host", host),
        ("kernel", Some(kernel.unwrap_or_default())),
        ("arch", Some(std::env::consts::ARCH.to_owned())),
        ("cpu_model", cpu.get("model name").cloned()),
        ("cpu_id", cpu_id(&cpu)),
        ("cpu_revision", arm_revision(&cpu)),
        ("cpu_slots", arm_slots()),
        ("smt", cpus::has_smt().map(|is_on| if is_on { "on" } else { "off" }.to_owned())),
        ("cpus", cpus::online().ok().map(|cpus| cpus.len().to_string())),
    ];
    labels.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// What tells one design of core from another, such as `GenuineIntel-6-85-7` or `0x41-0xd0c`.
fn cpu_id(cpu: &BTreeMap<String, String>) -> Option<String> {
    const X86_FIELDS: &[&str] = &["vendor_id", "cpu family", "model", "stepping"];
    const ARM_FIELDS: &[&str] = &["CPU implementer", "CPU part"];
    [X86_FIELDS, ARM_FIELDS].into_iter().find_map(|fields| {
        let values: Option<Vec<&str>> =
            fields.iter().map(|field| cpu.get(*field).map(String::as_str)).collect();
        Some(values?.join("-"))
    })
}

/// An Arm core's revision as its manuals write it, such as `r0p3`.
fn arm_revision(cpu: &BTreeMap<String, String>) -> Option<String> {
    let variant = u32::from_str_radix(cpu.get("CPU variant")?.trim_start_matches("0x"), 16).ok()?;
    Some(format!("r{variant}p{}", cpu.get("CPU revision")?))
}

/// The pipeline slots in a cycle, if an Arm PMU states them.
fn arm_slots() -> Option<String> {
    let text = fs::read_to_string("/sys/bus/event_source/devices/armv8_pmuv3_0/caps/slots").ok()?;
    let slots = u32::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()?;
    (slots != 0).then(|| slots.to_string())
}
