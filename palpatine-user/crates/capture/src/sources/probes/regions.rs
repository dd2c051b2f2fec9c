//! Regions: the parts of a run that the program marks with USDT probes, or that `--region` names.
//!
//! The kernel programs put a thread's region on its samples and deltas as an attribute.

use anyhow::Result;
use palpatine_common::maps::Delta;
use palpatine_profile::{Event, VISITS};

use super::attach::Uprobes;
use super::edges::{self, Edges};
use crate::bpf::programs::Program;
use crate::events::registry::DeltaValues;
use crate::sources::plan::{MapSize, Plan};
use crate::sources::source::{CommandHook, Source};

const PROGRAM: &str = "on_edge";

pub fn plan(plan: &mut Plan) -> Result<()> {
    let settings = plan.settings;
    let Some(wanted) = &settings.regions else { return Ok(()) };
    let Edges { sites, functions } = edges::find(wanted, &settings.target)?;
    if sites.is_empty() {
        return Ok(());
    }
    // A program's own probes are used without any flag, so a recording can also do without them.
    let is_optional = wanted.is_empty();
    if is_optional {
        plan.notes_without_bpf.push("the program names regions, but those need BPF".into());
    } else {
        plan.needed_by.get_or_insert("--region");
    }
    let if_refused = is_optional.then_some("the program's regions are left out");
    let uprobes = Uprobes { program: PROGRAM, sites, if_refused };
    uprobes.note_shared_file(plan);

    let visits = plan.registry.add_counted(Event::new(VISITS));
    plan.registry.route_deltas(Delta::VISIT, DeltaValues::Exact([Some(visits), None, None]));
    plan.load.config.has_regions = 1;
    plan.map_sizes.push(("REGION_STACKS", MapSize::PerThread));
    plan.add_with_bpf(&[Program::Uprobe { name: PROGRAM }], |kernel, opening| {
        opening.collector.batch.regions.functions = functions;
        Ok(Regions { hook: uprobes.attach(&kernel.programs, &opening.settings.target)? })
    });
    Ok(())
}

struct Regions {
    hook: Option<CommandHook>,
}

impl Source for Regions {
    fn command_hook(&mut self) -> Option<CommandHook> {
        self.hook.take()
    }
}
