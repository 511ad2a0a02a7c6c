//! What is broken, and how it is put back.

use std::time::Duration;

use fastrand::Rng;
use integration::{Process, Program, Side, replication};
use rustix::process::Signal;
use tokio::time::timeout;

use crate::world::World;

const AT_ONCE_MAX: usize = 3;
/// Longer than the programs wait for a silent peer.
const LONG_HOLD: Duration = Duration::from_secs(17);
const LONG_HOLD_ODDS: u32 = 80;
const REPLY_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Program(Program),
    Router,
    Job(usize),
    Server(usize),
    Link(usize),
    Disk,
}

#[derive(Clone, Copy, Debug)]
enum Harm {
    Kill,
    Freeze,
    Cut,
    HalfOpen(Side),
    /// To the next request that has this ending.
    LoseReply(&'static str),
    Fill,
}

/// Breaks up to a few things at once, puts them back, and returns the kind of each fault that has struck.
pub async fn strike(world: &mut World, dice: &mut Rng) -> Vec<&'static str> {
    let kinds = match dice.u8(..100) {
        0..4 => fail_over(world).await,
        4..8 => tear_a_log(world, dice).await,
        8..12 => flip_a_bit(world, dice).await,
        _ => harm_several(world, dice).await,
    };
    world.jobs.iter_mut().for_each(|job| job.failures = job.failures.min(1));
    world.live(Duration::from_millis(dice.u64(..1200))).await;
    kinds
}

async fn harm_several(world: &mut World, dice: &mut Rng) -> Vec<&'static str> {
    let (mut chosen, mut struck) = (Vec::new(), Vec::new());
    for _ in 0..dice.usize(1..=AT_ONCE_MAX) {
        let (victim, harm) = choose(dice);
        if !chosen.contains(&victim) && inflict(world, victim, harm).await {
            struck.push((victim, harm));
        }
        chosen.push(victim);
    }
    let hold = if dice.u32(..LONG_HOLD_ODDS) == 0 { LONG_HOLD } else { Duration::from_millis(dice.u64(..700)) };
    world.note(&format!("{struck:?} for {hold:?}"));
    tokio::time::sleep(hold).await;
    // A broker cannot be seen to serve while its links are held, so those come first.
    struck.sort_by_key(|(victim, _)| matches!(victim, Victim::Program(_)));
    for (victim, harm) in &struck {
        mend(world, *victim, *harm).await;
    }
    struck.into_iter().map(|(victim, harm)| kind(victim, harm)).collect()
}

fn choose(dice: &mut Rng) -> (Victim, Harm) {
    let stop = if dice.u8(..3) == 0 { Harm::Freeze } else { Harm::Kill };
    let on_link = [
        Harm::Cut,
        Harm::Freeze,
        Harm::HalfOpen(Side::Client),
        Harm::HalfOpen(Side::Server),
        Harm::LoseReply("COMMIT"),
        Harm::LoseReply(""),
    ];
    match dice.u8(..100) {
        0..30 => (Victim::Program(Program::ALL[dice.usize(..3)]), stop),
        30..36 => (Victim::Router, stop),
        36..48 => (Victim::Job(dice.usize(..2)), stop),
        48..60 => (Victim::Server(dice.usize(..4)), stop),
        60..65 => (Victim::Disk, Harm::Fill),
        _ => (Victim::Link(dice.usize(..5)), on_link[dice.usize(..on_link.len())]),
    }
}

fn kind(victim: Victim, harm: Harm) -> &'static str {
    match (victim, harm) {
        (Victim::Server(_), Harm::Kill) => "kill -9 of a server",
        (Victim::Server(_), Harm::Freeze) => "SIGSTOP of a server",
        (Victim::Link(_), Harm::Freeze) => "stalled link",
        (_, Harm::Kill) => "kill -9 of a program",
        (_, Harm::Freeze) => "SIGSTOP of a program",
        (_, Harm::Cut) => "cut link",
        (_, Harm::HalfOpen(_)) => "half-open link",
        (_, Harm::LoseReply(_)) => "lost reply",
        (_, Harm::Fill) => "full disk",
    }
}

fn process(world: &mut World, victim: Victim) -> Option<&mut Process> {
    match victim {
        Victim::Program(program) => Some(world.suite.daemon(program)),
        Victim::Router => world.router.as_mut(),
        Victim::Job(job) => world.jobs[job].process.as_mut(),
        Victim::Server(_) | Victim::Link(_) | Victim::Disk => None,
    }
}

/// False if there was nothing to strike.
async fn inflict(world: &mut World, victim: Victim, harm: Harm) -> bool {
    match (victim, harm) {
        (Victim::Disk, _) => world.disk.fill(),
        (Victim::Link(link), Harm::LoseReply(ending)) => {
            return timeout(REPLY_WAIT, world.links[link].drop_reply_to(ending)).await.is_ok();
        }
        (Victim::Link(link), Harm::HalfOpen(side)) => world.links[link].strand(side),
        (Victim::Link(link), Harm::Freeze) => world.links[link].freeze(),
        (Victim::Link(link), _) => world.links[link].sever(),
        (Victim::Server(server), Harm::Kill) => world.servers[server].kill(),
        (Victim::Server(server), _) => world.servers[server].freeze(),
        (Victim::Program(program), Harm::Kill) => world.suite.kill(program),
        (Victim::Router, Harm::Kill) => world.router = None,
        (Victim::Job(job), Harm::Kill) => return world.jobs[job].kill(),
        _ => return process(world, victim).is_some_and(|process| process.signal_if_running(Signal::STOP)),
    }
    true
}

async fn mend(world: &mut World, victim: Victim, harm: Harm) {
    match (victim, harm) {
        (Victim::Disk, _) => world.disk.empty(),
        (Victim::Link(link), Harm::Freeze) => world.links[link].thaw(),
        (Victim::Link(link), _) => world.links[link].heal(),
        (Victim::Server(server), Harm::Kill) => {
            world.servers[server].restart().await;
            if server == world.primary {
                world.servers[server].sql("SET GLOBAL read_only = OFF").await;
            }
        }
        (Victim::Server(server), _) => world.servers[server].thaw(),
        (Victim::Program(program), Harm::Kill) => world.suite.start(program).await,
        (Victim::Router, Harm::Kill) => world.start_router(),
        _ => _ = process(world, victim).map(|process| process.signal_if_running(Signal::CONT)),
    }
}

/// The primary dies with erosa behind its replica, and comes back as the replica.
async fn fail_over(world: &mut World) -> Vec<&'static str> {
    world.note("failover");
    let (old, new) = (&world.servers[world.primary], &world.servers[world.replica]);
    world.links[world.primary].freeze();
    tokio::time::sleep(Duration::from_millis(200)).await;
    let mut url = world.doors[3].write().await;
    // As with semi-synchronous replication, no write that a client has seen is only on the old primary.
    replication::catch_up(new, old).await;
    old.kill();
    replication::promote(new).await;
    *url = new.url();
    drop(url);
    world.links[world.primary].cut();
    world.links[world.primary].thaw();
    old.restart().await;
    replication::follow(old, new).await;
    std::mem::swap(&mut world.primary, &mut world.replica);
    vec!["source failover"]
}

async fn tear_a_log(world: &mut World, dice: &mut Rng) -> Vec<&'static str> {
    world.note("torn log");
    world.suite.kill(Program::Eromanga);
    world.disk.any_segment(dice).tear(dice);
    world.suite.start(Program::Eromanga).await;
    vec!["torn log"]
}

/// The broker must refuse the file, which is then restored, as it asks.
async fn flip_a_bit(world: &mut World, dice: &mut Rng) -> Vec<&'static str> {
    world.note("flipped bit");
    world.suite.kill(Program::Eromanga);
    let segment = world.disk.any_segment(dice);
    let bit = dice.choice(0..8 * segment.synced_bytes as usize).map(|bit| bit as u64);
    if let Some(bit) = bit {
        segment.flip(bit);
        let refusal = world.suite.run(Program::Eromanga, &["serve"]).await.stderr;
        assert!(refusal.contains("is damaged at byte") && refusal.contains("restore the file"), "{refusal}");
        segment.flip(bit);
    }
    world.suite.start(Program::Eromanga).await;
    Vec::from_iter(bit.map(|_| "flipped bit in a log"))
}
