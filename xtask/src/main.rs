mod ebpf;
mod shell;
fn main() -> anyhow::Result<()> {
    ebpf::rebuild()
}
