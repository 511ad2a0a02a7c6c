//! The same load and jobs with nothing broken. No daemon may keep growing.

use std::{collections::BTreeMap, time::Duration};

use crate::{checks, world::World};

const PARTS: usize = 3;
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// What the last part may have over the one before it. The first is for caches and logs to fill.
const SLACK_BYTES: u64 = 4 << 20;
const SLACK_FILES: usize = 8;

pub async fn run(world: &mut World, time: Duration) {
    let mut peaks = BTreeMap::<_, [(u64, usize); PARTS]>::new();
    for part in 0..PARTS {
        for _ in 0..time.div_duration_f64(SAMPLE_INTERVAL) as usize / PARTS {
            world.live(SAMPLE_INTERVAL).await;
            for (name, process) in world.daemons() {
                let (bytes, files) = &mut peaks.entry(name).or_default()[part];
                (*bytes, *files) = (process.memory_bytes().max(*bytes), process.open_files().max(*files));
            }
        }
        checks::all(world).await;
    }
    println!("Peak memory and open files in each third:");
    for (name, parts) in &peaks {
        println!(
            "  {name:<10}{}",
            parts.map(|(bytes, files)| format!("{:>6.1} MB {files:>4}", bytes as f64 / 1e6)).concat()
        );
    }
    for (name, [_, (bytes, files), (last_bytes, last_files)]) in peaks {
        assert!(last_bytes <= bytes + SLACK_BYTES && last_files <= files + SLACK_FILES, "{name} keeps growing");
    }
}
