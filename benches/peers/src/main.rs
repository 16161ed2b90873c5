//! Runs fencekv and its peers in turn, prints the medians as Markdown, and draws the chart.

mod chart;
mod device;
mod etcd;
mod feed;
mod growth;
mod large;
mod load;
mod network;
mod peers;
mod remote;
mod replicated;
mod results;
mod rows;
mod served;
mod transactions;
mod ycsb;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use tempfile::TempDir;

#[derive(Parser)]
struct Args {
    /// A directory on the disk to measure
    #[arg(long, default_value = "target")]
    dir: PathBuf,
    /// The turns of each contender. The latency of large loads gets at least three
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// The length of one contender's turn
    #[arg(long, default_value_t = 3.0)]
    seconds: f64,
    /// Only the rows whose name contains this
    #[arg(long, default_value = "")]
    only: String,
    /// With --ycsb, only the peers whose name contains this
    #[arg(long, default_value = "")]
    against: String,
    /// Where to write the chart
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Measure memory, reopening and the write rate as a store grows, instead
    #[arg(long)]
    growth: bool,
    /// Measure transactions and additions, instead
    #[arg(long)]
    transactions: bool,
    /// Measure YCSB's mixes, instead
    #[arg(long)]
    ycsb: bool,
    /// Measure ten million keys, large values and latency through compactions, instead
    #[arg(long)]
    large: bool,
    /// Measure the server against etcd, for a minute each, instead
    #[arg(long)]
    server: bool,
    /// Measure this `fencekv` binary's server against Valkey, instead
    #[arg(long, value_name = "FENCEKV", requires = "wheel")]
    valkey: Option<PathBuf>,
    /// The Python package for that
    #[arg(long)]
    wheel: Option<PathBuf>,
    /// Measure a replicated store on etcd and MinIO, with this `fencekv` binary for its servers, instead
    #[arg(long, value_name = "FENCEKV")]
    replicated: Option<PathBuf>,
    /// Measure feeds, watchers and an archive, with this `fencekv` binary for the server, instead
    #[arg(long, value_name = "FENCEKV")]
    feed: Option<PathBuf>,
    #[arg(long, hide = true, num_args = 3)]
    child: Vec<String>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let [role, size, dir] = &args.child[..] {
        return match role.as_str() {
            "server" => served::child(dir.as_ref()),
            _ => growth::child(role, size.parse()?, dir.as_ref()),
        };
    }
    let time = Duration::from_secs_f64(args.seconds);
    if args.transactions {
        return transactions::report(&args.dir, (args.rounds, time), &args.only);
    }
    if args.ycsb {
        return ycsb::report(&args.dir, (args.rounds, time), &args.only, &args.against);
    }
    if args.large {
        return large::report(&args.dir, args.rounds, &args.only);
    }
    if args.server {
        return served::report(&args.dir, Duration::from_secs(60));
    }
    if let Some((binary, wheel)) = args.valkey.zip(args.wheel) {
        return network::report((&binary, &wheel), &args.dir, (args.rounds, time), &args.only);
    }
    if let Some(binary) = args.replicated {
        return replicated::report(&binary, &args.dir, (args.rounds, time), &args.only);
    }
    if let Some(binary) = args.feed {
        return feed::report(&binary, &args.dir, (args.rounds, time));
    }
    if args.growth {
        return growth::report(&args.dir);
    }

    results::print_header(&[]);
    let (mut results, dir) = (Vec::new(), &args.dir);
    for row in rows::all().into_iter().filter(|row| row.name.contains(&args.only)) {
        let turns = row
            .contenders
            .iter()
            .map(|&(name, run)| (name, move || run(TempDir::new_in(dir)?.path(), time)));
        results.push(results::compare(row.name, args.rounds, &Vec::from_iter(turns))?);
    }
    if let Some(path) = args.chart {
        std::fs::write(path, chart::draw(&results))?;
    }
    Ok(())
}
