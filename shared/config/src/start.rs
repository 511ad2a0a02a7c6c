//! Where a new topic starts.

use std::{fmt, str::FromStr};

use serde::Deserialize;

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Start {
    #[default]
    Now,
    /// The oldest binlog that the server still has.
    Earliest,
    Position {
        file: String,
        offset: u64,
    },
    /// After these transactions, in the server's own notation.
    After(String),
    /// The first transaction at or after this time.
    Time(jiff::Timestamp),
}

impl FromStr for Start {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let position = text.rsplit_once(':').and_then(|(file, offset)| {
            file.rsplit_once('.')?.1.parse::<u32>().ok()?;
            Some(Self::Position { file: file.into(), offset: offset.parse::<u64>().ok()?.max(4) })
        });
        let first_gtid = text.split([',', ':']).next().unwrap_or_default();
        let is_mysql_gtid = first_gtid.len() == 36 && text.contains(':');
        // A date has the shape of a MariaDB GTID; taking one for the other would start far from what was meant.
        let is_date = first_gtid.len() == 10 && first_gtid.parse::<jiff::civil::Date>().is_ok() && !text.contains(',');
        let is_mariadb_gtid = first_gtid.split('-').map(|part| part.parse::<u64>().is_ok()).eq([true; 3]) && !is_date;
        match text {
            "now" | "latest" => Ok(Self::Now),
            "earliest" => Ok(Self::Earliest),
            _ if is_mysql_gtid || is_mariadb_gtid => Ok(Self::After(text.into())),
            _ => text.parse().ok().map(Self::Time).or(position).ok_or_else(|| {
                format!(
                    "`{text}` is not a place to start; write `now`, `earliest`, a position such as `binlog.000042:4`, \
                     a GTID set, or a time with its zone such as `2027-01-02T08:00:00Z`"
                )
            }),
        }
    }
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Now => f.write_str("now"),
            Self::Earliest => f.write_str("earliest"),
            Self::Position { file, offset } => write!(f, "{file}:{offset}"),
            Self::After(gtids) => f.write_str(gtids),
            Self::Time(time) => time.fmt(f),
        }
    }
}

impl TryFrom<String> for Start {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_notation_is_told_apart() {
        assert_eq!("binlog.000042:4".parse(), Ok(Start::Position { file: "binlog.000042".into(), offset: 4 }));
        assert_eq!("1970-01-01 08:00:01+08:00".parse(), Ok(Start::Time(jiff::Timestamp::from_second(1).unwrap())));
        for gtids in ["0-1-5,1-2-9", "3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5"] {
            assert_eq!(gtids.parse(), Ok(Start::After(gtids.into())));
        }
    }

    #[test]
    fn each_notation_prints_as_it_is_read() {
        for text in ["now", "earliest", "binlog.000042:4", "0-1-5,1-2-9", "2027-01-02T08:00:00.5Z"] {
            assert_eq!(text.parse::<Start>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_time_without_a_zone_is_refused() {
        for text in ["2027-01-02", "2027-01-02 08:00:00"] {
            assert!(text.parse::<Start>().unwrap_err().contains("with its zone"), "{text}");
        }
    }
}
