//! A wrong setting gives a message that names it and has the fix.

use integration::{DATABASE, Flavor, Pipeline, Port, Program, Suite, config, until};

use crate::{flavors, guides, shop};

/// Returns the message.
async fn assert_erosa_refuses(url: &str, naming: &str) -> String {
    let mut suite = Suite::new(&config::source(url, DATABASE));
    suite.start(Program::Eromanga).await;
    assert_refuses(&suite, Program::Erosa, naming).await
}

async fn assert_refuses(suite: &Suite, program: Program, naming: &str) -> String {
    let output = suite.run(program, &[program.daemon_verb()]).await;
    assert_eq!(output.code, Some(2), "{output:?}");
    assert!(output.stderr.contains("fix:") && output.stderr.contains(naming), "no fix that names {naming}: {output:?}");
    output.stderr
}

#[tokio::test]
async fn a_malformed_url_is_refused_with_the_right_form() {
    let port = Port::reserve();
    for url in [format!("postgres://root@{}", port.address()), port.address().to_string()] {
        assert_refuses(&Suite::new(&config::source(&url, DATABASE)), Program::Erosa, "mysql://").await;
    }
}

#[tokio::test]
async fn a_port_where_nothing_listens_is_named_while_erosa_waits() {
    let port = Port::reserve();
    let mut suite = Suite::new(&config::source(&format!("mysql://root@{}", port.address()), DATABASE));
    suite.start(Program::Eromanga).await;
    suite.start(Program::Erosa).await;
    until("erosa names the address and a fix", async || {
        suite.daemon(Program::Erosa).assert_running();
        let log = suite.log(Program::Erosa);
        log.contains(&port.address().to_string()) && log.contains("fix")
    })
    .await;
}

#[tokio::test]
async fn a_wrong_password_is_refused_and_not_shown() {
    for flavor in flavors() {
        let server = shop(flavor, &[]).await;
        let message = assert_erosa_refuses(&format!("mysql://root:opensesame@{}", server.address()), "password").await;
        assert!(!message.contains("opensesame"), "{message}");
    }
}

#[tokio::test]
async fn a_missing_privilege_is_refused_with_its_grant() {
    for flavor in flavors() {
        let server = shop(flavor, &[]).await;
        server.sql("CREATE USER cdc@localhost; GRANT SELECT, REPLICATION CLIENT ON *.* TO cdc@localhost").await;
        let message = assert_erosa_refuses(&format!("mysql://cdc@{}", server.address()), "REPLICATION SLAVE").await;
        assert!(message.contains("GRANT"), "{message}");
    }
}

#[tokio::test]
async fn a_binlog_of_statements_is_refused() {
    for flavor in flavors() {
        let server = shop(flavor, &["--binlog-format=MIXED"]).await;
        let message = assert_erosa_refuses(&server.url(), "binlog_format").await;
        assert!(message.contains("ROW"), "{message}");
    }
}

#[tokio::test]
async fn a_pattern_that_only_looks_like_a_tables_name_is_named() {
    let server = shop(guides::flavor(), &[]).await;
    server.sql("CREATE DATABASE café; CREATE TABLE café.menu (id INT)").await;
    let mut suite = Suite::new(&config::source(&server.url(), "shop.*\", \"cafe\u{301}"));
    suite.start(Program::Eromanga).await;
    suite.start(Program::Erosa).await;
    until("erosa captures", async || suite.log(Program::Erosa).contains("capturing")).await;
    let log = suite.log(Program::Erosa);
    assert!(log.contains("`cafe\u{301}.*` covers no table") && !log.contains("`shop.*`"), "{log}");
}

#[tokio::test]
async fn an_unknown_key_is_refused_with_its_line_and_the_nearest_key() {
    let port = Port::reserve();
    let suite =
        Suite::new(&format!("[servers.a]\nurl = \"mysql://root@{}\"\ncaptrue = [\"shop.*\"]\n", port.address()));
    let text = std::fs::read_to_string(suite.config_path()).unwrap();
    for program in Program::ALL {
        let message = assert_refuses(&suite, program, "`capture`").await;
        assert!(message.contains(&format!("line {}", text.lines().count())), "{message}");
    }
}

#[tokio::test]
async fn otter_names_a_wrong_password_for_its_target() {
    let mut pipeline = Pipeline::new(Flavor::preferred(), &[]).await;
    pipeline.route(&pipeline.source.url(), &format!("mysql://root:opensesame@{}", pipeline.target.address()));
    pipeline.suite.start_all().await;
    let complaint = pipeline.suite.complaint(Program::Otter).await;
    assert!(complaint.contains("password") && !complaint.contains("opensesame"), "{complaint}");
}
