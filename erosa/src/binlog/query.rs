//! A logged statement and the settings that it ran under.

use std::borrow::Cow;

use cdc_change::{DdlEffect, DdlSettings};
use cdc_ddl::Statement;

use super::{
    Parsed,
    bytes::{Bytes, inflate, name},
    event::{Format, kind},
    stream::Event,
};

pub struct Query<'a> {
    pub thread_id: u32,
    pub database: &'a [u8],
    pub sql: Cow<'a, [u8]>,
    /// A server without atomic DDL logs such a statement with its error.
    pub failed_halfway: bool,
    time_s: u32,
    format: Format,
    variables: &'a [u8],
}

impl<'a> Query<'a> {
    #[inline]
    pub fn read(event: &Event<'a>) -> Parsed<Self> {
        let mut body = Bytes(event.body);
        let (thread_id, _, database_length, error, variables_length) =
            (body.u32()?, body.u32()?, body.u8()?, body.u16()?, body.u16()?);
        if event.header.kind == kind::EXECUTE_LOAD_QUERY {
            body.take(13)?;
        }
        let (variables, database, _) =
            (body.take(variables_length.into())?, body.take(database_length.into())?, body.u8()?);
        let mut sql = Cow::Borrowed(body.0);
        if event.header.kind == kind::MARIADB_COMPRESSED_QUERY {
            sql = Cow::Owned(Vec::new());
            inflate(body, sql.to_mut())?;
        }
        // A DROP TABLE that names a missing table has still dropped all the others.
        const UNKNOWN_TABLE: u16 = 1051;
        let failed_halfway = !matches!(error, 0 | UNKNOWN_TABLE);
        Ok(Self {
            thread_id,
            database,
            sql,
            failed_halfway,
            time_s: event.header.time_s,
            format: event.format,
            variables,
        })
    }

    /// What the statement does. BEGIN, which is most of them, comes without settings. Inside a
    /// transaction, a CREATE TABLE is what remains of a CREATE TABLE … SELECT.
    #[inline]
    pub fn parse(&self, lower_case_names: bool, is_in_transaction: bool) -> Parsed<(Statement, DdlSettings)> {
        if *self.sql == *b"BEGIN" {
            return Ok((Statement::Begin, DdlSettings::default()));
        }
        let Some((settings, _)) = self.variables()? else { return Ok((Statement::Other, DdlSettings::default())) };
        let mut settings = DdlSettings { lower_case_names, ..settings };
        let session = cdc_mysql::logged_session(name(self.database)?, &settings);
        let statement = cdc_ddl::parse(&self.sql, &session);
        let is_create = |ddl: &cdc_ddl::Ddl| matches!(ddl.effect, DdlEffect::CreateTable { .. });
        if !matches!(&statement, Statement::Ddl(ddl) if ddl.printed_by_server || (is_in_transaction && is_create(ddl)))
        {
            return Ok((statement, settings));
        }
        // The server wrote this text itself, and not under the client's settings that it logs with it.
        const UTF8MB4: u16 = 45;
        let printed = session.as_printed();
        settings.sql_mode = printed.sql_mode;
        settings.collations = settings.collations.map(|[_, _, server]| [UTF8MB4, UTF8MB4, server]);
        Ok((cdc_ddl::parse(&self.sql, &printed), settings))
    }

    /// What a CREATE or DROP of temporary tables would do without the word TEMPORARY.
    pub fn temporary_effect(&self, settings: &DdlSettings) -> Option<DdlEffect> {
        const WORD: &[u8] = b"TEMPORARY";
        let at = self.sql.windows(WORD.len()).position(|word| word.eq_ignore_ascii_case(WORD))?;
        let sql = [&self.sql[..at], &self.sql[at + WORD.len()..]].concat();
        match cdc_ddl::parse(&sql, &cdc_mysql::logged_session(name(self.database).ok()?, settings)) {
            Statement::Ddl(ddl) => Some(ddl.effect),
            Statement::Write { mut tables, .. } => Some(DdlEffect::CreateTable { table: tables.pop()?, like: None }),
            _ => None,
        }
    }

    /// The databases of every table that it opened, those of triggers and functions too, if the server lists them.
    pub fn databases_used(&self) -> Parsed<Vec<&'a str>> {
        Ok(self.variables()?.map(|(_, databases)| databases).unwrap_or_default())
    }

    /// `None` for an ALTER that MariaDB logs as it starts or is rolled back. It is logged again if it commits.
    fn variables(&self) -> Parsed<Option<(DdlSettings, Vec<&'a str>)>> {
        const MARIADB_EXPLICIT_DEFAULTS: u32 = 1 << 24;
        const ALTER_STARTS_OR_ROLLS_BACK: u8 = 2 | 8;
        let Format { mariadb, server_version, .. } = self.format;
        let time_us = i64::from(self.time_s) * 1_000_000;
        let mut settings = DdlSettings { mariadb, server_version, time_us, ..DdlSettings::default() };
        let (mut rest, mut databases) = (Bytes(self.variables), Vec::new());
        while !rest.is_empty() {
            match rest.u8()? {
                0 => {
                    let flags = rest.u32()?;
                    if mariadb && server_version >= 101_001 {
                        settings.explicit_defaults_for_timestamp = Some(flags & MARIADB_EXPLICIT_DEFAULTS != 0);
                    }
                }
                1 => settings.sql_mode = rest.little_endian(8)?,
                3 => settings.auto_increment = Some((rest.u16()?, rest.u16()?)),
                4 => settings.collations = Some([rest.u16()?, rest.u16()?, rest.u16()?]),
                5 => settings.time_zone = Some(name(rest.sized(1)?)?.to_owned()),
                13 | 128 => settings.time_us += rest.little_endian(3)? as i64,
                16 => settings.explicit_defaults_for_timestamp = Some(rest.u8()? != 0),
                18 => settings.default_collation_for_utf8mb4 = Some(rest.u16()?),
                7 => settings.locale = rest.u16()?,
                12 => {
                    const TOO_MANY: u8 = 254;
                    let count = Some(rest.u8()?).filter(|count| *count != TOO_MANY).unwrap_or(0);
                    databases = (0..count).map(|_| name(rest.until_zero()?)).collect::<Parsed<_>>()?;
                }
                130 if rest.u8()? & ALTER_STARTS_OR_ROLLS_BACK != 0 => return Ok(None),
                // The rest are skipped by their lengths: the catalog, the database collation, the tables of
                // a multi-table update, the invoker, transaction ids and two MySQL 8 switches.
                6 => drop(rest.sized(1)?),
                8 => drop(rest.take(2)?),
                9 | 17 | 129 => drop(rest.take(8)?),
                10 => drop(rest.take(4)?),
                11 => drop((rest.sized(1)?, rest.sized(1)?)),
                19 | 20 => drop(rest.take(1)?),
                // Servers write new variables last, so that older readers can stop here.
                _ => break,
            }
        }
        Ok(Some((settings, databases)))
    }
}

/// An XA_PREPARE event: the transaction's id as XA COMMIT spells it, and whether this is its commit too.
pub fn read_xa_prepare(mut body: Bytes<'_>) -> Parsed<(String, bool)> {
    let (one_phase, format, global_length, branch_length) = (body.u8()?, body.u32()?, body.u32()?, body.u32()?);
    let (global, branch) = (body.take(global_length as usize)?, body.take(branch_length as usize)?);
    Ok((cdc_ddl::xa_id(global, branch, format.into()), one_phase != 0))
}
