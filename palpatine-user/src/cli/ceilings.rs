//! The arguments that give the page's roofline its ceilings.

use super::values::parse_limit;
use crate::view::page::Ceilings;

#[derive(clap::Args)]
#[command(next_help_heading = "Roofline (`palpatine doctor --roofline` measures these)")]
pub struct CeilingArgs {
    /// The most GFLOP/s that the machine can do
    #[arg(long, value_name = "GFLOPS", value_parser = parse_limit)]
    peak_gflops: Option<f64>,
    /// The most GB/s that its memory gives
    #[arg(long, value_name = "GB", value_parser = parse_limit)]
    peak_bandwidth: Option<f64>,
}

impl CeilingArgs {
    /// The limits that the page draws in its roofline.
    pub fn get(&self) -> Ceilings {
        Ceilings { gflops: self.peak_gflops, bandwidth: self.peak_bandwidth }
    }
}
