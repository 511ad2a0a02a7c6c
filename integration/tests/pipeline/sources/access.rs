//! The documented grants are enough, a lack of them is explained, and TLS checks what the URL asks for.

use std::process::Command;

use integration::{DATABASE, Flavor, Folder, PATIENCE, Pipeline, Program, Server, Suite, config, inserts, run};

use super::{assert_mentions, capture, published, snapshot};
use crate::{flavors, ids, shop};

/// Creates the user with the grants of its block in the docs, and returns its URL.
async fn documented_user(server: &Server, user: &str) -> String {
    let page = include_str!("../../../../docs/servers.md");
    let mut blocks = page.split("```sql").skip(1).filter_map(|rest| rest.split("```").next());
    let grants = blocks.find(|block| block.contains(&format!("TO {user};"))).expect("the docs have its grants");
    assert!(!grants.contains("SUPER") && !grants.contains("ALL"), "{grants}");
    server.sql(&format!("CREATE USER {user} IDENTIFIED BY 'secret'; {}", grants.trim())).await;
    format!("mysql://{user}:secret@{}", server.address())
}

#[tokio::test]
async fn the_documented_grants_carry_a_whole_sync() {
    for flavor in flavors() {
        let mut pipeline = Pipeline::new(flavor, &[]).await;
        let erosa = documented_user(&pipeline.source, "erosa").await;
        pipeline.route(&erosa, &documented_user(&pipeline.target, "otter").await);
        let tables = "USE shop; CREATE TABLE item (id INT PRIMARY KEY, n INT, KEY (n));
            CREATE TABLE part (id INT PRIMARY KEY, item INT, FOREIGN KEY (item) REFERENCES item (id) ON DELETE CASCADE);
            CREATE TABLE journal (n INT)";
        let rows = [("item", "n, n"), ("part", "n, n"), ("journal", "n")].map(|(table, row)| inserts(table, 50, row));
        pipeline.source.sql(&format!("{tables}; {}", rows.join(";"))).await;
        pipeline.start().await;
        for program in [Program::Erosa, Program::Otter] {
            let output = pipeline.suite.run(program, &["doctor"]).await;
            assert_eq!(output.code, Some(0), "{output:?}");
        }

        let changes = "USE shop; ALTER TABLE item ADD at TIMESTAMP NULL DEFAULT CURRENT_TIMESTAMP;
            CREATE INDEX by_time ON item (at); UPDATE item SET n = -n; DELETE FROM item WHERE id < 9;
            CREATE TABLE newer LIKE journal; INSERT INTO newer VALUES (1); TRUNCATE journal;
            RENAME TABLE journal TO older, newer TO journal; DROP TABLE older; INSERT INTO journal VALUES (2)";
        pipeline.source.sql(changes).await;
        pipeline.assert_converges().await;

        // A table without read views is the one that needs a lock.
        pipeline.source.sql("CREATE TABLE shop.plain (id INT) ENGINE MyISAM; INSERT INTO shop.plain VALUES (1)").await;
        published(&mut pipeline.suite, "shop.plain", 1).await;
        assert_eq!(ids(&snapshot(&mut pipeline.suite, "shop.plain").await), [1]);
    }
}

#[tokio::test]
async fn the_doctor_lists_every_problem_at_once() {
    for flavor in flavors() {
        let server = shop(flavor, &["--binlog-format=STATEMENT", "--binlog-ignore-db=shop"]).await;
        let table = "CREATE TABLE shop.user (secret TEXT, hint TEXT AS (LEFT(secret, 3)))";
        server.sql(&format!("{table}; CREATE DATABASE more; CREATE TABLE more.a (n INT); CREATE USER weak")).await;
        let url = format!("mysql://weak@{}", server.address());
        let source = config::source(&url, DATABASE).replace(r#""shop.*""#, r#""shop.*", "more.a""#);
        let mut suite =
            Suite::new(&(source + r#"exclude_columns = ["shop.item.id", "shop.user.secret", "shop.*.typo"]"#));
        suite.start(Program::Eromanga).await;
        let findings = async || {
            let output = suite.run(Program::Erosa, &["doctor"]).await;
            assert_eq!(output.code, Some(1), "{output:?}");
            output.stdout
        };
        assert_mentions(
            &findings().await,
            &["binlog_format", "GRANT SELECT", "REPLICATION CLIENT", "REPLICATION SLAVE"],
        );
        server.sql("GRANT REPLICATION CLIENT ON *.* TO weak; GRANT SELECT ON shop.* TO weak").await;
        assert_mentions(
            &findings().await,
            &[
                "binlog_format",
                "binlog_ignore_db",
                "REPLICATION SLAVE",
                "its key",
                "shop.user.hint",
                "table more.a",
                "typo",
            ],
        );
    }
}

/// Makes `ca.pem`, an unrelated `other.pem`, and `server.pem` for the name `localhost` only, each with its `.key`.
async fn certificates() -> Folder {
    let folder = Folder::create();
    let signed = "-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
    for (name, options) in [("ca", ""), ("other", ""), ("server", signed)] {
        let arguments =
            format!("req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem {options}");
        let mut openssl = Command::new("openssl");
        openssl.args(arguments.split_whitespace()).current_dir(folder.path());
        run(openssl, b"", PATIENCE).await.success();
    }
    folder
}

async fn assert_refused(sections: &str, cause: &str) {
    let output = Suite::new(sections).run(Program::Erosa, &["run"]).await;
    assert_eq!(output.code, Some(2), "{output:?}");
    assert_mentions(&output.stderr, &[cause, "ssl-ca"]);
}

#[tokio::test]
async fn tls_checks_the_authority_and_the_host_name_as_the_url_asks() {
    let folder = certificates().await;
    let path = |name: &str| folder.join(name).display().to_string();
    let (ca, other) = (path("ca.pem"), path("other.pem"));
    for flavor in flavors() {
        let options = [format!("--ssl-cert={}", path("server.pem")), format!("--ssl-key={}", path("server.key"))];
        let server = shop(flavor, &options.each_ref().map(String::as_str)).await;
        server.sql("CREATE USER tls IDENTIFIED BY 'secret' REQUIRE SSL; GRANT ALL ON *.* TO tls").await;
        let source = |host: &str, options: &str| {
            config::source(&format!("mysql://tls:secret@{host}:{}?{options}", server.port()), DATABASE)
        };
        if flavor == Flavor::Mysql57 {
            // The lab's build has no TLS that is still in use, and that must not lead to a plain connection.
            assert_refused(&source("localhost", "ssl-mode=REQUIRED"), "TLS").await;
            continue;
        }

        let accepted = [
            ("localhost", format!("ssl-ca={ca}")),
            ("127.0.0.1", format!("ssl-ca={ca}&ssl-mode=VERIFY_CA")),
            ("127.0.0.1", "ssl-mode=REQUIRED".to_owned()),
        ];
        for (id, (host, options)) in (1..).zip(accepted) {
            eprintln!("at {host} with {options}");
            let mut suite = capture(&source(host, &options)).await;
            server.sql(&format!("INSERT INTO shop.item VALUES ({id}, 0)")).await;
            assert_eq!(ids(&published(&mut suite, "shop.item", id).await), [id]);
        }

        let refused = [
            ("127.0.0.1", format!("ssl-ca={ca}")),
            ("localhost", format!("ssl-ca={other}")),
            ("localhost", format!("ssl-ca={other}&ssl-mode=VERIFY_CA")),
            ("localhost", "ssl-mode=VERIFY_IDENTITY".to_owned()),
        ];
        for (host, options) in refused {
            eprintln!("at {host} with {options}");
            assert_refused(&source(host, &options), "invalid peer certificate").await;
        }
    }
}
