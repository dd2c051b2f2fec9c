//! Puts uprobes in the target, and keeps them out of other processes.

use anyhow::{Context, Result};

use super::find::Probe;
use crate::bpf::programs::SharedPrograms;
use crate::host::target::Target;
use crate::sources::plan::Plan;
use crate::sources::source::CommandHook;

/// A place for a uprobe, with the number that its program gets there.
pub struct Site {
    pub probe: Probe,
    pub cookie: u64,
}

/// The probes of one program.
pub struct Uprobes {
    pub program: &'static str,
    pub sites: Vec<Site>,
    /// What to warn of if they can't be attached. With `None`, that is an error.
    pub if_refused: Option<&'static str>,
}

impl Uprobes {
    /// Notes the first file in which the probes can't cover the target's children.
    pub fn note_shared_file(&self, plan: &mut Plan) {
        if let Some(site) = self.sites.iter().find(|site| site.probe.is_shared) {
            plan.shared_file.get_or_insert_with(|| site.probe.file.clone());
        }
    }

    /// Attaches the probes. Those in files that other processes use go on the target's first
    /// processes only, so for a command they have to wait: the returned hook attaches them.
    pub fn attach(
        mut self,
        programs: &SharedPrograms,
        target: &Target,
    ) -> Result<Option<CommandHook>> {
        let (shared, private): (Vec<Site>, Vec<Site>) =
            self.sites.drain(..).partition(|site| site.probe.is_shared);
        self.attach_sites(&private, programs, None)?;
        for pid in target.running() {
            self.attach_sites(&shared, programs, Some(pid))?;
        }
        if shared.is_empty() {
            return Ok(None);
        }
        let programs = programs.clone();
        Ok(Some(Box::new(move |pid| self.attach_sites(&shared, &programs, Some(pid)))))
    }

    fn attach_sites(
        &self,
        sites: &[Site],
        programs: &SharedPrograms,
        pid: Option<u32>,
    ) -> Result<()> {
        let mut programs = programs.lock();
        let attached = sites.iter().try_for_each(|Site { probe, cookie }| {
            let attached = programs.attach_uprobe(
                self.program,
                &probe.elf.handle(),
                probe.offset,
                *cookie,
                pid,
            );
            attached.with_context(|| {
                format!(
                    "can't put a probe on `{}`; that needs CAP_SYS_ADMIN and CONFIG_UPROBE_EVENTS",
                    probe.name
                )
            })
        });
        match (attached, self.if_refused) {
            (Err(error), Some(warning)) => log::warn!("{warning}: {error}"),
            (attached, _) => attached?,
        }
        Ok(())
    }
}
