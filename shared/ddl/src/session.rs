//! The settings under which a server read a statement.

use cdc_change::Charset;

#[derive(Debug, Clone, Copy)]
pub struct Session<'a> {
    /// The default database, or empty.
    pub database: &'a str,
    /// As logged.
    pub sql_mode: u64,
    /// Of the statement's bytes.
    pub charset: Charset,
    /// The default for CREATE DATABASE.
    pub server_charset: Charset,
    pub mariadb: bool,
    /// Such as 80402.
    pub server_version: u32,
    /// `lower_case_table_names` is not 0, so database and table names are folded to lower case.
    pub lower_case_names: bool,
    pub explicit_defaults_for_timestamp: bool,
}

/// The bits of `sql_mode` that change how a statement is read. These have the same place on MySQL and MariaDB.
#[derive(Clone, Copy)]
pub enum Mode {
    RealAsFloat = 0,
    PipesAsConcat = 1,
    AnsiQuotes = 2,
    Oracle = 9,
    MsSql = 10,
    MaxDb = 12,
    NoAutoValueOnZero = 19,
    NoBackslashEscapes = 20,
}

impl Mode {
    pub fn bit(self) -> u64 {
        1 << self as u32
    }
}

impl Session<'_> {
    /// The settings that hold for a definition that the server printed, not the client.
    ///
    /// Use them for a CREATE TABLE inside a transaction, which is what remains of a CREATE TABLE … SELECT.
    pub fn as_printed(&self) -> Self {
        Self { charset: Charset::Utf8mb4, sql_mode: self.sql_mode & !Mode::NoBackslashEscapes.bit(), ..*self }
    }

    pub fn has(&self, mode: Mode) -> bool {
        self.sql_mode & mode.bit() != 0
    }

    pub(crate) fn server(&self) -> Server {
        Server { mariadb: self.mariadb, version: self.server_version }
    }
}

/// Whose rules apply where the servers differ.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Server {
    pub mariadb: bool,
    pub version: u32,
}

impl Server {
    pub fn is_mysql_from(self, version: u32) -> bool {
        !self.mariadb && self.version >= version
    }

    pub fn is_mariadb_from(self, version: u32) -> bool {
        self.mariadb && self.version >= version
    }
}
