//! JSON documents as SQL that gives each scalar its type back.

use std::collections::BTreeMap;

use cdc_change::{Damage, JsonAction, JsonDocument, JsonEdit, ScalarType, TypedScalar, hex};
use serde_json::value::RawValue;

use crate::literal::{MALFORMED, double, write_string};

pub fn write_document(sql: &mut Vec<u8>, document: &JsonDocument<'_>) -> Result<(), Damage> {
    // MySQL 5.7 has no path to an empty key.
    if document.typed.iter().any(|scalar| scalar.path.contains(".\"\"")) {
        let typed = document.typed.iter().map(|scalar| (&*scalar.path, scalar)).collect();
        return build_json(sql, serde_json::from_slice(document.text).map_err(|_| MALFORMED)?, "$", &typed);
    }
    write_json(sql, |sql| write_string(sql, document.text), &document.typed)
}

/// The document in `column` after the edits in this cell.
pub fn write_edited(sql: &mut Vec<u8>, column: &str, cell: &[u8]) -> Result<(), Damage> {
    let function = |edit: &JsonEdit| match edit.action {
        JsonAction::Replace(_) => "JSON_REPLACE(",
        JsonAction::Insert(_) if edit.path.ends_with(']') => "JSON_ARRAY_INSERT(",
        JsonAction::Insert(_) => "JSON_INSERT(",
        JsonAction::Remove => "JSON_REMOVE(",
    };
    let edits = JsonEdit::read_all(cell)?;
    let calls = || edits.chunk_by(|a, b| function(a) == function(b));
    calls().rev().for_each(|call| sql.extend(function(&call[0]).bytes()));
    sql.extend(column.bytes());
    for call in calls() {
        for JsonEdit { path, action } in call {
            sql.push(b',');
            write_string(sql, path.as_bytes());
            if let JsonAction::Replace(value) | JsonAction::Insert(value) = action {
                sql.extend_from_slice(b",CAST(");
                write_document(sql, &JsonDocument::read(value)?)?;
                sql.extend_from_slice(b" AS JSON)");
            }
        }
        sql.push(b')');
    }
    Ok(())
}

/// A document, whose text `write_text` gives as an expression.
pub fn write_json(
    sql: &mut Vec<u8>,
    write_text: impl FnOnce(&mut Vec<u8>),
    typed: &[TypedScalar],
) -> Result<(), Damage> {
    if typed.is_empty() {
        write_text(sql);
        return Ok(());
    }
    sql.extend_from_slice(b"JSON_REPLACE(");
    write_text(sql);
    for scalar in typed {
        sql.push(b',');
        write_string(sql, scalar.path.as_bytes());
        sql.push(b',');
        typed_scalar(sql, scalar)?;
    }
    sql.push(b')');
    Ok(())
}

/// The part of a document at `path`, made up from its members without the use of any path.
fn build_json(
    sql: &mut Vec<u8>,
    part: &RawValue,
    path: &str,
    typed: &BTreeMap<&str, &TypedScalar>,
) -> Result<(), Damage> {
    let text = part.get();
    if let Some(scalar) = typed.get(path) {
        return typed_scalar(sql, scalar);
    } else if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
        sql.extend_from_slice(b"JSON_OBJECT(");
        for (key, member) in members {
            write_string(sql, key.as_bytes());
            sql.push(b',');
            build_json(sql, member, &format!("{path}.{}", serde_json::Value::String(key)), typed)?;
            sql.push(b',');
        }
    } else if let Ok(elements) = serde_json::from_str::<Vec<&RawValue>>(text) {
        sql.extend_from_slice(b"JSON_ARRAY(");
        for (index, element) in elements.into_iter().enumerate() {
            build_json(sql, element, &format!("{path}[{index}]"), typed)?;
            sql.push(b',');
        }
    } else {
        sql.extend_from_slice(b"CAST(");
        write_string(sql, text.as_bytes());
        sql.extend_from_slice(b" AS JSON");
    }
    sql.pop_if(|last| *last == b',');
    sql.push(b')');
    Ok(())
}

fn typed_scalar(sql: &mut Vec<u8>, TypedScalar { scalar_type, value, .. }: &TypedScalar) -> Result<(), Damage> {
    let mut cast = |to: &str| {
        sql.extend_from_slice(b"CAST(");
        write_string(sql, value);
        sql.extend_from_slice(format!(" AS {to})").as_bytes());
    };
    match scalar_type {
        ScalarType::Double => {
            double(sql, str::from_utf8(value).ok().and_then(|text| text.parse().ok()).ok_or(MALFORMED)?)
        }
        ScalarType::Decimal => {
            let digits = |part: &[u8]| part.iter().filter(|byte| byte.is_ascii_digit()).count();
            let scale = value.split(|&byte| byte == b'.').nth(1).map_or(0, digits);
            cast(&format!("DECIMAL({},{scale})", digits(value).min(65)));
        }
        ScalarType::Signed => cast("SIGNED"),
        ScalarType::Unsigned => cast("UNSIGNED"),
        ScalarType::Date => cast("DATE"),
        ScalarType::Time => match mangled_into(value) {
            None => cast("TIME(6)"),
            Some(other) => {
                sql.extend(format!("CAST(IF({MANGLES_TIMES}, '{other}', ").bytes());
                write_string(sql, value);
                sql.extend_from_slice(b") AS TIME(6))");
            }
        },
        ScalarType::DateTime => cast("DATETIME(6)"),
        ScalarType::Timestamp => {
            // Servers without JSON_TABLE pass over the comments, and get a DATETIME of the same text.
            sql.extend(format!("/*!80004 {THROUGH_COLUMN} */ CAST(").bytes());
            write_string(sql, value);
            sql.extend(format!(" AS DATETIME(6)) /*!80004 {} */", through_column_end("TIMESTAMP(6)")).bytes());
        }
        ScalarType::Opaque(code) => {
            let hex = hex(value);
            let through = |column: &str| format!("{THROUGH_COLUMN}x'{hex}'{}", through_column_end(column));
            let expression = match code {
                // To a server without JSON_TABLE, such a literal is a BIT as it is.
                16 => {
                    let end = through_column_end(&format!("BIT({})", value.len() * 8));
                    format!("/*!80004 {THROUGH_COLUMN} 0 + */ x'{hex}' /*!80004 {end} */")
                }
                249 => through("TINYBLOB"),
                // An IF has the type that would hold either branch.
                250 => format!("IF(TRUE, _binary x'{hex}', REPEAT(x'00', 70000))"),
                251 => format!("IF(TRUE, _binary x'{hex}', REPEAT(x'00', 20000000))"),
                252 => format!("IF(TRUE, _binary x'{hex}', (SELECT v FROM (SELECT REPEAT(x'00', 1000) v LIMIT 0) t))"),
                253 => format!("UNHEX('{hex}')"),
                // A server without JSON_TABLE makes it a VARBINARY's.
                254 => {
                    let end = through_column_end(&format!("BINARY({})", value.len()));
                    format!("/*!80004 {THROUGH_COLUMN} */ _binary x'{hex}' /*!80004 {end} */")
                }
                _ => format!("_binary x'{hex}'"),
            };
            sql.extend(expression.bytes());
        }
    }
    Ok(())
}

const MANGLES_TIMES: &str = "CAST(JSON_ARRAY(CAST('32:00:00' AS TIME)) AS CHAR) NOT LIKE '%32:%'";

/// On its way into a document, MySQL takes each 32 hours of a TIME for a day. This is a time that it turns into `time`,
/// or `None` if that is left as it is.
fn mangled_into(time: &[u8]) -> Option<String> {
    const DAYS_MAX: u32 = 25;
    let (signed, rest) = str::from_utf8(time).ok()?.split_once(':')?;
    let hours = signed.trim_start_matches('-').parse().ok().filter(|hours: &u32| (32..1000).contains(hours))?;
    let sign = if signed.starts_with('-') { "-" } else { "" };
    let is_plain = rest.bytes().all(|byte| byte.is_ascii_digit() || b":.".contains(&byte));
    is_plain.then(|| format!("{sign}{}:{rest}", hours + 8 * (hours / 24).min(DAYS_MAX)))
}

/// Some of JSON's types come only from a column and from no literal, so JSON_TABLE makes up a column.
const THROUGH_COLUMN: &str = "(SELECT CAST(v AS JSON) FROM JSON_TABLE(JSON_ARRAY(";

fn through_column_end(column_type: &str) -> String {
    format!("), '$[0]' COLUMNS (v {column_type} PATH '$')) t)")
}
