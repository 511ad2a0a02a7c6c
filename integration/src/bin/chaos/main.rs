//! Runs every feature at once under checked load, and breaks one thing after another.
//!
//! The clients know what each of their rows must hold. After each round of faults they pause, and every server,
//! subscriber and sink must come to hold exactly that, with no help but a restart of what was killed.

mod checks;
mod clients;
mod disk;
mod faults;
mod jobs;
mod mirror;
mod soak;
mod world;

use std::{collections::BTreeMap, time::Duration};

use clap::Parser;
use fastrand::Rng;
use integration::Flavor;

use crate::world::World;

const FAULTS_PER_ROUND: usize = 50;

/// Breaks the suite under checked load, on the first flavor of CDC_FLAVORS
#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value_t = 1000)]
    faults: usize,
    /// Chooses the faults and the writes; their timing still varies
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Breaks nothing, and watches the daemons' memory and open files for this many minutes
    #[arg(long)]
    soak: Option<u64>,
}

#[tokio::main]
async fn main() {
    let Arguments { faults, seed, soak } = Arguments::parse();
    let flavor = Flavor::first();
    println!("{flavor}, seed {seed}");
    let mut world = World::start(flavor, seed).await;
    match soak {
        Some(minutes) => soak::run(&mut world, Duration::from_mins(minutes)).await,
        None => break_things(&mut world, Rng::with_seed(seed), faults).await,
    }
    let [migrations, reshards] = world.jobs.each_ref().map(|job| job.completed());
    println!(
        "No row is lost, doubled or wrong: {} writes, {migrations} migrations, {reshards} reshards.",
        world.clients.writes()
    );
}

async fn break_things(world: &mut World, mut dice: Rng, faults: usize) {
    let (mut totals, mut count) = (BTreeMap::<_, usize>::new(), 0);
    while count < faults {
        let round_end = faults.min(count + FAULTS_PER_ROUND);
        while count < round_end {
            for kind in faults::strike(world, &mut dice).await {
                *totals.entry(kind).or_default() += 1;
                count += 1;
            }
        }
        checks::all(world).await;
        println!("{count} faults: all is equal");
    }
    totals.iter().for_each(|(kind, count)| println!("{count:>6} {kind}"));
}
