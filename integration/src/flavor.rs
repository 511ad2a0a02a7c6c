//! The kinds of database server that the suite supports.

use std::{env, fmt, path::PathBuf, str::FromStr};

use crate::install;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flavor {
    Mysql57,
    Mysql80,
    Mysql84,
    Mysql96,
    Mariadb,
}

impl Flavor {
    pub const ALL: [Self; 5] = [Self::Mysql57, Self::Mysql80, Self::Mysql84, Self::Mysql96, Self::Mariadb];

    /// The flavors in `CDC_FLAVORS` (a list with commas, or `all`).
    /// By default MySQL 8.4, where it can be had, and the system's server.
    pub fn under_test() -> Vec<Self> {
        match env::var("CDC_FLAVORS").unwrap_or_default().trim() {
            "" => {
                let mysql = install::conda_provides(Self::Mysql84).then_some(Self::Mysql84);
                let mut flavors = Vec::from_iter(mysql);
                flavors.push(install::system_flavor());
                flavors.dedup();
                flavors
            }
            "all" => Self::ALL.to_vec(),
            names => names.split(',').map(|name| name.trim().parse().expect("CDC_FLAVORS")).collect(),
        }
    }

    /// For the lab's programs, which run on one.
    pub fn first() -> Self {
        Self::under_test()[0]
    }

    /// The one flavor for a test that does not depend on it: the first in `CDC_FLAVORS`, or else the system's, as MariaDB
    /// starts several times as fast as MySQL.
    pub fn preferred() -> Self {
        if env::var_os("CDC_FLAVORS").is_some() { Self::first() } else { install::system_flavor() }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Mysql57 => "5.7",
            Self::Mysql80 => "8.0",
            Self::Mysql84 => "8.4",
            Self::Mysql96 => "9.6",
            Self::Mariadb => "mariadb",
        }
    }

    pub fn is_mariadb(self) -> bool {
        self == Self::Mariadb
    }

    pub fn is_mysql_8_or_later(self) -> bool {
        matches!(self, Self::Mysql80 | Self::Mysql84 | Self::Mysql96)
    }

    /// The server options that turn GTIDs on. MariaDB always has them.
    pub fn gtid_options(self) -> &'static [&'static str] {
        if self.is_mariadb() { &[] } else { &["--gtid-mode=ON", "--enforce-gtid-consistency=ON"] }
    }

    /// This flavor's `mysqld`, `mysql`, `mysqlbinlog` or `mysqldump`. Installs the flavor if it is missing.
    pub fn program(self, mysql_name: &str) -> PathBuf {
        install::program(self, mysql_name)
    }
}

impl fmt::Display for Flavor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_mariadb() { formatter.write_str("MariaDB") } else { write!(formatter, "MySQL {}", self.name()) }
    }
}

impl FromStr for Flavor {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|flavor| flavor.name() == name)
            .ok_or_else(|| format!("no flavor `{name}`; choose from {}", Self::ALL.map(Self::name).join(", ")))
    }
}
