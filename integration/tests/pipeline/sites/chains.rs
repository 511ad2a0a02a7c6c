//! Three sites, each link judging what the one below it has let through.

use integration::{Program, SYNC, Sites, until};

use super::{assert_counters_lost_nothing, create_people, fight, losses, otter, rows};
use crate::named_flavors;

#[tokio::test]
async fn three_sites_converge_through_kills_and_the_first_beats_the_last() {
    for flavor in named_flavors() {
        let mut sites = Sites::<3>::new(flavor, &[]).await;
        create_people(&sites.servers[0], ["hot", "own", "back", "taken", "pair"]).await;
        sites.start().await;
        a_write_of_the_last_site_is_judged_as_it_was_made(&mut sites).await;

        sites.configure("");
        let mut loads = Vec::new();
        for (own, server) in sites.servers.iter().enumerate() {
            loads.extend(fight(server, own as u64, own).await);
        }
        for program in [Program::Otter, Program::Erosa, Program::Eromanga, Program::Otter] {
            sites.suite.restart(program).await;
            loads[5].advance(80).await;
        }
        sites.suite.wait(SYNC).await;
        for load in loads {
            load.stop().await;
        }
        sites.assert_converge().await;
        assert_counters_lost_nothing(&sites.suite, &sites.servers[0], 3).await;
    }
}

async fn a_write_of_the_last_site_is_judged_as_it_was_made(sites: &mut Sites<3>) {
    sites.suite.kill(Program::Otter);
    sites.configure("conflict_unit = \"transaction\"\n");
    let [a, b, c] = &sites.servers;
    c.sql("UPDATE shop.taken SET email = 'z' WHERE id = 2; UPDATE shop.pair SET n = 3 WHERE id = 1; UPDATE shop.pair SET n = 3 WHERE id = 2").await;
    sites.suite.start_with(Program::Otter, &["--site", "b"]).await;
    until("the middle site has them", async || rows(b, "pair").await == "1 x 3, 2 y 3").await;

    // The middle site's binlog shows nothing of a change there and back.
    otter(&sites.suite, &["pause", SYNC]).await;
    a.sql("UPDATE shop.back SET n = 1; UPDATE shop.back SET n = 0; INSERT INTO shop.taken VALUES (3, 'z', 1); UPDATE shop.pair SET n = 1 WHERE id = 1").await;
    otter(&sites.suite, &["resume", SYNC]).await;
    until("the middle site has those", async || rows(b, "pair").await == "1 x 1, 2 y 3").await;
    c.sql("UPDATE shop.back SET n = 3 WHERE id = 1").await;
    sites.suite.start(Program::Otter).await;
    sites.assert_converge().await;

    let mut ends = Vec::new();
    for table in ["back", "taken", "pair"] {
        ends.push(rows(&sites.servers[2], table).await);
    }
    assert_eq!(ends, ["1 x 0, 2 y 0", "1 x 0, 2 y 0, 3 z 1", "1 x 1, 2 y 3"]);
    let log = losses(&sites.suite, &[]).await;
    let told: Vec<_> = log.iter().map(|loss| [&loss["table"], &loss["site"], &loss["op"]]).collect();
    assert_eq!(told, [["taken", "c", "update"], ["pair", "c", "update"], ["back", "c", "update"]]);
}
