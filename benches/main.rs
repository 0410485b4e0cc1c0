//! The benchmark harness: `cargo bench -- --help`.

#[path = "../src/bin/farjoin/allocator.rs"]
mod allocator;
mod contestants;
mod report;
mod server;
mod stored;
mod subscribe;
#[path = "../tests/support/mod.rs"]
mod support;
mod survey;
mod workloads;

use std::path::PathBuf;

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Runs each workload unreduced, reduced, hinted, as hand-written SQL, and in DuckDB if that is installed.
#[derive(Parser)]
pub struct Options {
    /// The workloads to run [default: all]
    #[arg(value_enum)]
    workloads: Vec<workloads::Workload>,
    /// The size of the data, as a share of the full size
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// `container` (docker or podman), `local` (this machine's PostgreSQL binaries), or a postgresql:// URL
    #[arg(long, default_value = "container")]
    server: String,
    #[arg(long, default_value = "docker.io/library/postgres:17")]
    image: String,
    /// Leave the data in a given server, in schema farjoin_bench, for the next run
    #[arg(long)]
    keep: bool,
    /// Timed runs of each contestant, after one to warm up. The median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// Only the cases whose name ends in this, or in the survey holds it
    #[arg(long, default_value = "")]
    only: String,
    /// DuckDB's command-line program
    #[arg(long, default_value = "duckdb")]
    duckdb: PathBuf,
    /// A folder to load DuckDB's extensions from, in place of installing them
    #[arg(long)]
    duckdb_extensions: Option<PathBuf>,
    /// Where results.json and the charts go
    #[arg(long, default_value = "target/bench")]
    out: PathBuf,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn run(options: &Options) -> Result<()> {
    let all = <workloads::Workload as clap::ValueEnum>::value_variants();
    let mut lab = workloads::Lab::new(options)?;
    let mut outcomes = Vec::new();
    for workload in if options.workloads.is_empty() { all } else { &options.workloads } {
        let own = lab.run(*workload, report::print)?;
        report::summarize(*workload, &own, &options.out)?;
        outcomes.extend(own);
    }
    report::write_json(&outcomes, options)
}

fn main() -> std::process::ExitCode {
    run(&Options::parse()).map_or_else(
        |error| {
            eprintln!("error: {error}");
            std::process::ExitCode::FAILURE
        },
        |()| std::process::ExitCode::SUCCESS,
    )
}
