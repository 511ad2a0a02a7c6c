//! Both ways to sign in with a password work, without TLS.

use integration::{Flavor, Pipeline, Server};

use crate::flavors;

const PASSWORD_IN_SQL: &str = r#"'p@ss:w/o#r?d%41 &\'"\\$'"#;
const PASSWORD_IN_URL: &str = "p%40ss%3Aw%2Fo%23r%3Fd%2541%20%26%27%22%5C%24";

/// Returns the new user's URL. As it has never signed in, the server has not cached its password.
async fn create_user(server: &Server, method: &str, privileges: &str) -> String {
    let with_method = if server.flavor().is_mariadb() { String::new() } else { format!("WITH {method}") };
    server.sql(&format!("CREATE USER cdc@localhost IDENTIFIED {with_method} BY {PASSWORD_IN_SQL}")).await;
    server.sql(&format!("GRANT {privileges} ON *.* TO cdc@localhost")).await;
    format!("mysql://cdc:{PASSWORD_IN_URL}@{}", server.address())
}

fn methods(flavor: Flavor) -> &'static [&'static str] {
    match flavor {
        Flavor::Mysql57 | Flavor::Mariadb => &["mysql_native_password"],
        Flavor::Mysql80 | Flavor::Mysql84 => &["mysql_native_password", "caching_sha2_password"],
        Flavor::Mysql96 => &["caching_sha2_password"],
    }
}

#[tokio::test]
async fn each_login_method_takes_a_password_with_special_characters() {
    for flavor in flavors() {
        for method in methods(flavor) {
            eprintln!("with {method}");
            let options: &[&str] = if flavor == Flavor::Mysql84 { &["--mysql-native-password=ON"] } else { &[] };
            let (source, target) = tokio::join!(Server::start(flavor, options), Server::start(flavor, options));
            let source_url = create_user(&source, method, "SELECT, REPLICATION SLAVE, REPLICATION CLIENT").await;
            let target_url = create_user(&target, method, "ALL").await;

            let mut pipeline = Pipeline::between(source, target).await;
            pipeline.route(&source_url, &target_url);
            pipeline.source.sql("CREATE TABLE shop.item (id INT PRIMARY KEY); INSERT INTO shop.item VALUES (1)").await;
            pipeline.start().await;
            pipeline.source.sql("INSERT INTO shop.item VALUES (2)").await;
            pipeline.assert_converges().await;
        }
    }
}
