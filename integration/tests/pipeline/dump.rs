//! `erosa dump` prints a file or a live server, with no broker or configuration.

use std::fs;

use integration::{Background, Flavor, Folder, Program::Erosa, Server, json_lines, until};
use serde_json::{Value, json};

use crate::{flavors, has_id, ids, shop};

async fn insert(server: &Server, id: u64) {
    server.sql(&format!("INSERT INTO shop.item VALUES ({id}, 1)")).await;
}

async fn dump_binlog_of(server: &Server, statements: &str) -> Vec<Value> {
    let file = server.data_folder().join(server.binlog_of(server.sql(statements)).await);
    json_lines(&Erosa.run(&["dump", file.to_str().unwrap()]).await.success())
}

#[tokio::test]
async fn a_file_prints_each_change_with_the_names_that_it_reveals() {
    for flavor in flavors() {
        let server = shop(flavor, &[]).await;
        let statements = "USE shop; CREATE TABLE tag (id INT PRIMARY KEY, n INT); INSERT INTO tag VALUES (1, 5);
            BEGIN; UPDATE tag SET n = 6; DELETE FROM tag; COMMIT; INSERT INTO item VALUES (7, 9.5)";
        let events = dump_binlog_of(&server, statements).await;
        let brief = |event: &Value| {
            Value::from_iter(["op", "table", "before", "after", "commit"].map(|key| event[key].clone()))
        };
        let expected = [
            json!(["ddl", "tag", null, null, true]),
            json!(["insert", "tag", null, {"id": 1, "n": 5}, true]),
            json!(["update", "tag", {"id": 1, "n": 5}, {"id": 1, "n": 6}, false]),
            json!(["delete", "tag", {"id": 1, "n": 6}, null, true]),
            json!(["insert", "item", null, {"@1": 7, "@2": "9.50"}, true]),
        ];
        assert_eq!(events.iter().map(brief).collect::<Vec<_>>(), expected);
    }
}

#[tokio::test]
async fn a_flipped_byte_fails_with_the_position_of_its_event() {
    for flavor in flavors() {
        let server = shop(flavor, &[]).await;
        let name = server.binlog_of(insert(&server, 1)).await;
        let events = server.sql(&format!("SHOW BINLOG EVENTS IN '{name}'")).await;
        let rows_event = events.iter().find(|event| event[2].starts_with("Write_rows")).unwrap();
        let (start, end) = (&rows_event[1], rows_event[4].parse::<usize>().unwrap());

        let mut bytes = fs::read(server.data_folder().join(&name)).unwrap();
        // The row's last byte, just before the checksum: still a valid row, so only the checksum tells.
        bytes[end - 5] ^= 1;
        let folder = Folder::create();
        fs::write(folder.join(&name), bytes).unwrap();

        let output = Erosa.run(&["dump", folder.join(&name).to_str().unwrap()]).await;
        assert_eq!(output.code, Some(1), "{output:?}");
        let mut numbers = output.stderr.split(|c: char| !c.is_ascii_digit());
        assert!(output.stderr.contains(&name) && numbers.any(|number| number == start), "no {start} in {output:?}");
        assert_eq!(output.stdout, "");
    }
}

#[tokio::test]
async fn a_server_prints_from_a_position_to_its_current_end() {
    for flavor in flavors() {
        let server = shop(flavor, &[]).await;
        insert(&server, 1).await;
        let start = server.position().await.to_string();
        insert(&server, 2).await;
        server.binlog_of(insert(&server, 3)).await;
        insert(&server, 4).await;
        let output = Erosa.run(&["dump", "--url", &server.url(), "--start", &start, "--stop-at-end"]).await;
        assert_eq!(ids(&json_lines(&output.success())), [2, 3, 4]);
    }
}

#[tokio::test]
async fn a_server_is_followed_from_now_until_a_signal() {
    let server = shop(Flavor::preferred(), &[]).await;
    insert(&server, 1).await;
    let mut dump = Background::start(Erosa.command(&["dump", "--url", &server.url()]));
    let readers = "SELECT COUNT(*) > 0 FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'";
    until("erosa reads the binlog", async || {
        dump.process.assert_running();
        server.value(readers).await
    })
    .await;
    for id in 2..=3 {
        insert(&server, id).await;
        assert_eq!(ids(&dump.events_through(has_id(id)).await), Vec::from_iter(2..=id));
    }
    assert_eq!(dump.process.terminate().await.code(), Some(0));
}
