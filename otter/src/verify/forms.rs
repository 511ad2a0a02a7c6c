//! SQL that gives two values of different types the same bytes exactly if one is the other, kept without loss.

use cdc_change::{Column, ColumnKind};
use cdc_mysql::{quote, quote_text};

/// A column, or an expression with the type of its result.
#[derive(Clone)]
pub struct Value {
    pub sql: String,
    pub column: Column,
}

impl Value {
    pub fn of(column: &Column) -> Self {
        Self { sql: quote(&column.name), column: column.clone() }
    }

    fn is_computed(&self) -> bool {
        self.sql != quote(&self.column.name)
    }

    /// A row of such values could outgrow `max_allowed_packet`, and CONCAT would then give NULL.
    fn is_long(&self) -> bool {
        let declared = &self.column.declared;
        matches!(self.column.kind, ColumnKind::Json | ColumnKind::Geometry | ColumnKind::Vector)
            || (!declared.contains('\'') && (declared.contains("text") || declared.contains("blob")))
    }
}

/// For each side, the bytes of these values together. No two different rows have the same.
pub fn row_text<'a>(pairs: impl IntoIterator<Item = &'a [Value; 2]>) -> [String; 2] {
    let pairs: Vec<_> = pairs.into_iter().collect();
    [0, 1].map(|side| {
        let parts = pairs.iter().map(|pair| {
            let is_long = pair.iter().any(Value::is_long);
            let may_be_null =
                pair.iter().any(|value| value.column.nullable) || pair[0].column.kind != pair[1].column.kind;
            let present = |sql: String| if may_be_null { format!("IFNULL({sql}, 'N')") } else { sql };
            match forms(pair) {
                Forms::Plain(forms) => present(forms[side].clone()),
                Forms::Bytes(forms) if is_long => present(format!("SHA2({}, 256)", forms[side])),
                // Base64 has no comma, and each mention of a column costs the server a conversion.
                Forms::Bytes(forms) => present(format!("TO_BASE64({})", forms[side])),
            }
        });
        format!(
            "CONCAT_WS(_binary ',', {})",
            parts.chain(pairs.is_empty().then(|| "''".to_owned())).collect::<Vec<_>>().join(", ")
        )
    })
}

enum Forms {
    /// Numbers and times, which hold no comma.
    Plain([String; 2]),
    Bytes([String; 2]),
}

/// The digits after the point, for a type that holds exact numbers.
pub(super) fn scale(kind: &ColumnKind) -> Option<u8> {
    match kind {
        ColumnKind::Integer { .. } | ColumnKind::Year | ColumnKind::Bit { .. } => Some(0),
        ColumnKind::Decimal { scale, .. } => Some(*scale),
        _ => None,
    }
}

fn forms(pair: &[Value; 2]) -> Forms {
    use ColumnKind::*;
    let [source, target] = pair;
    let both = |form: &dyn Fn(&str) -> String| [form(&source.sql), form(&target.sql)];
    let cast = |to: &str| Forms::Plain(both(&|sql| format!("CAST({sql} AS {to})")));
    let decimal = |scale: u8| cast(&format!("DECIMAL(65, {scale})"));
    // Plainly printed, these have fewer digits than they hold. The sum makes -0 the 0 that MariaDB stores for it.
    let double = |sql: &str| format!("{sql} + 0e0");
    let unless = |is_lost: String, forms: Forms| match forms {
        Forms::Plain([kept, target]) | Forms::Bytes([kept, target]) => {
            Forms::Plain([format!("IF({is_lost}, 'lost', CONCAT({kept}))"), format!("CONCAT({target})")])
        }
    };
    let (from, to) = (&source.column.kind, &target.column.kind);
    match (from, to, scale(from), scale(to)) {
        (Bit { .. }, Bit { .. }, ..) => cast("UNSIGNED"),
        (Integer { .. }, Integer { .. }, ..)
            if !source.is_computed() && !pair.iter().any(|value| value.column.declared.contains("zerofill")) =>
        {
            Forms::Plain(both(&str::to_owned))
        }
        // The sum drops ZEROFILL's zeros.
        (.., Some(a), Some(b)) if a == b && !source.is_computed() => Forms::Plain(both(&|sql| format!("{sql} + 0"))),
        (.., Some(a), Some(b)) => decimal(a.max(b)),
        (Float, Float | Double, ..) => Forms::Plain(both(&double)),
        (Float, Text { .. } | Integer { .. } | Decimal { .. }, ..) => {
            Forms::Plain([double(&source.sql), as_float(&target.sql)])
        }
        (Double, Float, ..) if source.is_computed() => Forms::Plain([as_float(&source.sql), double(&target.sql)]),
        // A FLOAT keeps any six digits.
        (Text { .. }, Float, ..) => {
            let (exact, nearest) = (format!("CAST({} AS DECIMAL(65, 30))", source.sql), as_float(&source.sql));
            let is_lost = format!("{nearest} <> {exact} AND ROUND({exact}, 5 - FLOOR(LOG10(ABS({exact})))) <> {exact}");
            unless(is_lost, Forms::Plain([nearest, double(&target.sql)]))
        }
        (Text { .. }, Double, ..) => decimal(30),
        // Leading zeros are part of a code, such as a postal one.
        (Text { .. }, .., Some(_)) => unless(format!("{} REGEXP '^[+-]?0[0-9]'", as_text(&source.sql)), decimal(30)),
        (Text { .. }, Time { .. }, ..) => {
            unless(format!("{} REGEXP '[0-9][-/]'", as_text(&source.sql)), cast("TIME(6)"))
        }
        // The server takes a member's position, which is surely not what is meant if the labels are numbers.
        (Enum { labels } | Set { labels }, .., Some(_)) | (_, Enum { labels } | Set { labels }, Some(_), _)
            if labels.iter().any(|label| label.parse::<f64>().is_ok()) =>
        {
            Forms::Bytes(both(&as_text))
        }
        (_, Float | Double, Some(scale), _) => decimal(scale),
        (Double, Float | Double | Text { .. } | Integer { .. } | Decimal { .. }, ..) => Forms::Plain(both(&double)),
        (Enum { .. } | Set { .. }, .., Some(_)) | (_, Enum { .. } | Set { .. }, Some(_), _) => {
            Forms::Plain(both(&|sql| format!("CAST({sql} + 0 AS DECIMAL(65, 30))")))
        }
        (Json | Date | Time { .. } | DateTime { .. } | Timestamp { .. }, .., Some(_)) => decimal(30),

        (Date | Time { .. } | DateTime { .. } | Timestamp { .. }, ..) if from == to && !source.is_computed() => {
            Forms::Plain(both(&str::to_owned))
        }
        // Local time has one hour a year twice.
        (Timestamp { .. }, Timestamp { .. }, ..) => {
            Forms::Plain(both(&|sql| format!("CAST(IF({sql} = 0, 0, UNIX_TIMESTAMP({sql})) AS DECIMAL(20, 6))")))
        }
        (Date | DateTime { .. } | Timestamp { .. }, Time { .. }, ..)
        | (_, Date | DateTime { .. } | Timestamp { .. }, ..) => cast("DATETIME(6)"),
        (_, Time { .. }, ..) => cast("TIME(6)"),

        (Enum { labels }, Enum { labels: kept }, ..) | (Set { labels }, Set { labels: kept }, ..)
            if kept.starts_with(labels) && !source.is_computed() =>
        {
            cast("UNSIGNED")
        }
        // A set prints its members in the order of its definition.
        (Set { labels }, Set { labels: kept }, ..) => Forms::Plain(both(&|sql| {
            let has = |label: &String| format!("FIND_IN_SET({}, {}) > 0", quote_text(label), as_text(sql));
            format!("CONCAT({})", labels.iter().chain(kept).map(has).collect::<Vec<_>>().join(", "))
        })),
        (Text { .. }, Json, ..) => {
            let text = as_text(&source.sql);
            Forms::Bytes([
                format!("IF(JSON_VALID({text}), {}, {text})", as_text(&format!("JSON_EXTRACT({text}, '$')"))),
                as_text(&target.sql),
            ])
        }
        // A server prints a document with spaces, and a sync writes it without.
        (Json, Text { .. }, ..) => {
            Forms::Bytes(both(&|sql| format!("REPLACE(REPLACE({}, ', ', ','), ': ', ':')", as_text(sql))))
        }
        (Text { .. }, Text { .. }, ..) if from == to => Forms::Bytes(both(&str::to_owned)),
        (Binary { .. } | Text { .. }, Binary { .. }, ..) | (Binary { .. }, Text { .. }, ..) => {
            Forms::Bytes(both(&str::to_owned))
        }
        (Binary { .. } | Geometry | Vector, ..) | (_, Binary { .. } | Geometry | Vector, ..) => {
            Forms::Bytes(both(&|sql| format!("CAST({sql} AS BINARY)")))
        }
        _ => Forms::Bytes(both(&as_text)),
    }
}

pub(super) fn as_text(sql: &str) -> String {
    format!("CONVERT({sql} USING utf8mb4)")
}

/// The nearest FLOAT, which has 24 binary digits. MySQL 5.7 cannot cast to one.
fn as_float(sql: &str) -> String {
    let unit = format!("POW(2, FLOOR(LOG2(ABS({sql} * 1e0))) - 23)");
    format!("IF({sql} * 1e0 = 0, 0e0, ROUND({sql} * 1e0 / {unit}) * {unit})")
}
