//! What each error from a server or the driver means for the user.

use std::io;

use cdc_config::MysqlUrl;
use cdc_program::Fault;
use mysql_async::{DriverError, Error, IoError};

/// The servers' error numbers that the programs act on.
pub struct ErrorCode;

impl ErrorCode {
    pub const DATABASE_DENIED: u16 = 1044;
    pub const UNKNOWN_DATABASE: u16 = 1049;
    pub const TABLE_DENIED: u16 = 1142;
    pub const UNKNOWN_TABLE: u16 = 1146;
    pub const LOCK_WAIT_TIMEOUT: u16 = 1205;
    pub const BINLOG_UNREADABLE: u16 = 1236;
    pub const OVERFLOW: u16 = 1690;

    pub fn of(error: &Error) -> Option<u16> {
        if let Error::Server(error) = error { Some(error.code) } else { None }
    }
}

pub fn server_fault(url: &MysqlUrl, code: u16, message: &str) -> Fault {
    let error = format!("{url} answers: {message} (error {code})");
    match code {
        1045 | 1698 | 1862 | 1820 | 3118 | 4151 | 1130 | 1524 => Fault::reconfigure(
            error,
            "correct the user and password in the server's `url`, and check that the account may sign in from this host",
        ),
        1419 => Fault::reconfigure(error, "set `log_bin_trust_function_creators = 1` there, or grant SUPER"),
        3159 => Fault::reconfigure(error, "add `?ssl-ca=FILE` or `?ssl-mode=REQUIRED` to the server's `url`"),
        1044 | 1142 | 1143 | 1227 | 1370 => Fault::reconfigure(
            error,
            format!("GRANT that privilege to {}; docs/servers.md lists what each program needs", url.user),
        ),
        // Too many connections, a shutdown, a killed or timed-out connection, a deadlock or a lock that was not given.
        1040
        | 1053
        | 1077
        | 1079
        | 1080
        | 1129
        | 1152
        | 1154..=1161
        | 1203
        | 1205
        | 1213
        | 1226
        | 1317
        | 1412
        | 1927
        | 3032
        | 3169
        | 4031 => Fault::retry(error, "look at the server's load, open transactions and error log"),
        1290 | 1792 | 1836 => Fault::retry(error, "turn off `read_only` there, or point `url` at the primary"),
        1021 | 1114 => Fault::retry(error, "make room on the server's disk"),
        1153 | 1301 => Fault::stop(error, "raise `max_allowed_packet` on that server"),
        6125 => Fault::stop(error, "set `restrict_fk_on_non_standard_key = OFF` there, or give the parent such a key"),
        _ => Fault::stop(error, "remove the cause on that server"),
    }
}

pub fn fault_of(url: &MysqlUrl, error: &Error) -> Fault {
    let tls = |cause: &dyn std::fmt::Display| {
        let fix = "check `ssl-ca` and `ssl-mode` in the server's `url`, and that its certificate names that host";
        Fault::reconfigure(format!("TLS with {url} failed: {cause}"), fix)
    };
    match error {
        Error::Server(error) => server_fault(url, error.code, &error.message),
        Error::Io(IoError::Tls(cause)) => tls(cause),
        Error::Io(IoError::Io(cause)) if url.tls != cdc_config::TlsMode::Disabled && is_about_certificates(cause) => {
            tls(cause)
        }
        Error::Driver(cause @ DriverError::NoClientSslFlagFromServer) => tls(cause),
        Error::Driver(cause @ (DriverError::UnknownAuthPlugin { .. } | DriverError::CleartextPluginDisabled)) => {
            let fix = "give the account caching_sha2_password or mysql_native_password";
            Fault::reconfigure(format!("cannot sign in to {url}: {cause}"), fix)
        }
        // MySQL 8 sends an error out of turn before it closes an idle connection.
        Error::Io(IoError::Io(cause)) if cause.to_string().to_lowercase().contains("out of sync") => ended(url),
        Error::Driver(DriverError::PacketOutOfOrder) => ended(url),
        Error::Driver(DriverError::FromRow { .. } | DriverError::FromValue { .. }) => Fault::stop(
            format!("{url} gave an answer of an unexpected shape"),
            "use a server that docs/servers.md lists",
        ),
        _ => {
            let cause = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source()).last();
            let fix = "start the server, or correct the host and port in its `url`";
            Fault::retry(format!("cannot reach {url}: {}", cause.unwrap_or(error)), fix)
        }
    }
}

fn ended(url: &MysqlUrl) -> Fault {
    Fault::retry(format!("{url} has ended the connection"), "look at its `wait_timeout` and its error log")
}

/// rustls reports a refused certificate as invalid data, and a missing CA file is not found.
fn is_about_certificates(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::NotFound)
}
