//! Columns of every type, with random parameters and values that lean to the extremes.

use fastrand::Rng;
use integration::Flavor;

/// How an event's value relates to what the server prints.
#[derive(Clone, Copy)]
pub enum Form {
    Integer,
    Decimal,
    Float,
    Double,
    Text,
    Timestamp,
    Set,
    Bytes,
    Json,
    Geometry,
    Vector,
}

pub struct Column {
    pub declared: String,
    pub form: Form,
    /// Draws a value in SQL.
    pub value: Box<dyn Fn(&mut Rng) -> String>,
}

fn column(declared: impl Into<String>, form: Form, value: impl Fn(&mut Rng) -> String + 'static) -> Column {
    Column { declared: declared.into(), form, value: Box::new(value) }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// One of `extremes` a third of the time.
fn extreme_or(rng: &mut Rng, extremes: &[&str], usual: String) -> String {
    if rng.u8(..3) == 0 { pick(rng, extremes).to_owned() } else { usual }
}

fn digits(rng: &mut Rng, count: usize) -> String {
    let alphabet = pick(rng, &["0123456789", "0123456789", "9", "0", "0001"]).as_bytes();
    (0..count).map(|_| char::from(pick(rng, alphabet))).collect()
}

fn hex(rng: &mut Rng, bytes: usize) -> String {
    (0..bytes).map(|_| format!("{:02x}", [0, 0, 0x20, 0xff, rng.u8(..), rng.u8(..)][rng.usize(..6)])).collect()
}

fn sign(rng: &mut Rng) -> &'static str {
    pick(rng, &["", "-"])
}

fn date(rng: &mut Rng, years: std::ops::RangeInclusive<u16>) -> String {
    format!("{:04}-{:02}-{:02}", rng.u16(years), rng.u8(1..=12), rng.u8(1..=28))
}

fn clock(rng: &mut Rng, hours: u16) -> String {
    format!("{:02}:{:02}:{:02}.{}", rng.u16(..hours), rng.u8(..60), rng.u8(..60), digits(rng, 6))
}

fn double(rng: &mut Rng) -> String {
    let any = Some(f64::from_bits(rng.u64(..))).filter(|number| number.is_finite()).unwrap_or(1.0);
    let usual = format!("{:e}", if rng.bool() { any } else { rng.f64() * 1000.0 });
    extreme_or(rng, &["0e0", "1.7976931348623157e308", "-2.2250738585072014e-308", "5e-324", "1e15", "1e21"], usual)
}

fn text(rng: &mut Rng, alphabet: &str, chars_max: usize) -> String {
    let alphabet: Vec<_> = "aZ0 '\"\\\n\t\0%".chars().chain(alphabet.chars()).collect();
    let text: String = (0..rng.usize(..=chars_max)).map(|_| pick(rng, &alphabet)).collect();
    format!("'{}'", text.replace('\\', r"\\").replace('\'', "''").replace('\0', r"\0"))
}

fn json(rng: &mut Rng, flavor: Flavor, depth: u8) -> String {
    let members = |rng: &mut Rng| (0..rng.u8(..4)).map(|_| json(rng, flavor, depth + 1)).collect::<Vec<_>>();
    match rng.u8(if depth < 3 { 0..15 } else { 4..15 }) {
        0 | 1 => format!("JSON_ARRAY({})", members(rng).join(", ")),
        2 | 3 => {
            let members = members(rng).into_iter().map(|value| format!("{}, {value}", text(rng, "é🦦.[\x0b\x1f", 4)));
            format!("JSON_OBJECT({})", members.collect::<Vec<_>>().join(", "))
        }
        4 => format!("CAST('{}' AS JSON)", pick(rng, &["null", "true", "false"])),
        5 => (rng.i64(..) >> rng.u8(..64)).to_string(),
        6 => format!("CAST({} AS UNSIGNED)", rng.u64(..) >> rng.u8(..64)),
        // MySQL 5.7 prints a whole double as an integer, so a snapshot cannot tell the two apart.
        7 if flavor == Flavor::Mysql57 => format!("{:e}", rng.f64()),
        7 => double(rng),
        8 => format!("{}1{}.{}", sign(rng), digits(rng, 3), digits(rng, 5)),
        9 => format!("DATE '{}'", date(rng, 1..=9999)),
        10 => format!("TIME '{}{}'", sign(rng), clock(rng, 838)),
        11 => format!("TIMESTAMP '{} {}'", date(rng, 1..=9999), clock(rng, 24)),
        12 => format!("UNHEX('{}')", hex(rng, 5)),
        // This takes a document past 64 KB, where its offsets grow.
        13 if rng.u8(..8) == 0 => "REPEAT('long', 17000)".to_owned(),
        _ => text(rng, "é河🦦\r\x08\x0b\x0c\x01\x1f\x7f", 12),
    }
}

fn numbers(rng: &mut Rng, columns: &mut Vec<Column>) {
    for (name, bits) in [("TINYINT", 8), ("SMALLINT", 16), ("MEDIUMINT", 24), ("INT", 32), ("BIGINT", 64)] {
        let attribute = pick(rng, &["", "", "UNSIGNED", "ZEROFILL"]);
        let least = if attribute.is_empty() { -(1_i128 << (bits - 1)) } else { 0 };
        let most = least + (1 << bits) - 1;
        columns.push(column(format!("{name} {attribute}"), Form::Integer, move |rng| {
            [least, most, 0, rng.i128(least..=most), rng.i128(least..=most)][rng.usize(..5)].to_string()
        }));
    }
    for _ in 0..3 {
        let (precision, attribute) = (rng.usize(1..=65), pick(rng, &["", "", "ZEROFILL"]));
        let scale = rng.usize(..=precision.min(30));
        columns.push(column(format!("DECIMAL({precision},{scale}) {attribute}"), Form::Decimal, move |rng| {
            let (sign, whole) = (if attribute.is_empty() { sign(rng) } else { "" }, rng.usize(..=precision - scale));
            format!("'{sign}0{}.{}'", digits(rng, whole), digits(rng, scale))
        }));
    }
    let bits = rng.u32(1..=64);
    columns.extend([
        column(format!("BIT({bits})"), Form::Integer, move |rng| format!("b'{:b}'", rng.u64(..) >> (64 - bits))),
        column("YEAR", Form::Integer, |rng| [0, 1901, 2155, rng.u16(1901..2155)][rng.usize(..4)].to_string()),
        column(pick(rng, &["FLOAT", "FLOAT", "FLOAT(9,3)", "FLOAT ZEROFILL"]), Form::Float, |rng| {
            let usual = format!("{:e}", (rng.f32() - 0.5) * 10_f32.powi(rng.i32(-9..12)));
            extreme_or(rng, &["0", "3.4028234e38", "-1.17549435e-38", "1e-45", "16777217"], usual)
        }),
        column(pick(rng, &["DOUBLE", "DOUBLE", "DOUBLE(20,5)"]), Form::Double, double),
    ]);
}

fn times(fraction: usize, columns: &mut Vec<Column>) {
    columns.extend([
        column("DATE", Form::Text, |rng| {
            let usual = format!("'{}'", date(rng, 0..=9999));
            extreme_or(rng, &["'0000-00-00'", "'2020-00-00'", "'2021-02-31'", "'9999-12-31'", "'0001-01-01'"], usual)
        }),
        column(format!("TIME({fraction})"), Form::Text, |rng| {
            let hours = pick(rng, &[1, 24, 838]);
            let usual = format!("'{}{}'", sign(rng), clock(rng, hours));
            extreme_or(rng, &["'-838:59:59'", "'838:59:59'", "'-00:00:00.1'", "'-00:00:00.000001'", "0"], usual)
        }),
        column(format!("DATETIME({fraction})"), Form::Text, |rng| {
            let usual = format!("'{} {}'", date(rng, 1..=9998), clock(rng, 24));
            extreme_or(rng, &["0", "'1582-10-10 00:00:00'", "'2020-00-31 01:02:03'", "'9999-12-31 23:59:59'"], usual)
        }),
        column(format!("TIMESTAMP({fraction}) NULL"), Form::Timestamp, |rng| {
            let usual = format!("'{} {}'", date(rng, 1971..=2037), clock(rng, 24));
            extreme_or(rng, &["0", "FROM_UNIXTIME(1)", "FROM_UNIXTIME(2147483647)"], usual)
        }),
    ]);
}

fn strings(rng: &mut Rng, columns: &mut Vec<Column>) {
    const CHARSETS: [(&str, &str); 12] = [
        ("utf8mb4", "é河🦦"),
        ("utf8", "é河"),
        ("latin1", "ßÿ€"),
        ("ascii", "~"),
        ("gbk", "河流"),
        ("big5", "河功"),
        ("sjis", "河表ｱ"),
        ("euckr", "강"),
        ("cp1251", "Яё"),
        ("ucs2", "é河†"),
        ("utf16", "é†🦦"),
        ("utf32", "é†🦦"),
    ];
    let (length, size) = (pick(rng, &[1, 5, 63, 64, 86, 255]), pick(rng, &["TINY", "", "MEDIUM", "LONG"]));
    for kind in [format!("CHAR({length})"), format!("VARCHAR({length})"), format!("{size}TEXT")] {
        let (charset, alphabet) = pick(rng, &CHARSETS);
        columns.push(column(format!("{kind} CHARSET {charset}"), Form::Text, move |rng| text(rng, alphabet, length)));
    }
    for kind in [format!("BINARY({length})"), format!("VARBINARY({})", length + 1), format!("{size}BLOB")] {
        columns.push(column(kind, Form::Bytes, move |rng| {
            let bytes = rng.usize(..=length);
            format!("x'{}'", hex(rng, bytes))
        }));
    }
    let labels = |count: u32| (0..count).map(|n| format!("'é {n}'")).collect::<Vec<_>>().join(",");
    let (choices, members) = (pick(rng, &[1, 255, 256, 300]), pick(rng, &[1, 8, 9, 24, 33, 64]));
    columns.extend([
        column(format!("ENUM({})", labels(choices)), Form::Text, move |rng| {
            [0, choices, rng.u32(1..=choices)][rng.usize(..3)].to_string()
        }),
        column(format!("SET({})", labels(members)), Form::Set, move |rng| (rng.u64(..) >> (64 - members)).to_string()),
    ]);
}

/// Every type that the flavor has, in a random order. Times have `fraction` digits.
pub fn random_columns(rng: &mut Rng, flavor: Flavor, fraction: usize) -> Vec<Column> {
    let mut columns = vec![column("GEOMETRY", Form::Geometry, |rng| {
        let point = format!("POINT({}, {})", rng.f64(), rng.i16(..));
        if rng.bool() { point } else { format!("LINESTRING({point}, POINT(0, 0))") }
    })];
    numbers(rng, &mut columns);
    times(fraction, &mut columns);
    strings(rng, &mut columns);
    if flavor.is_mariadb() {
        columns.extend([
            column("UUID", Form::Text, |rng| format!("x'{}'", hex(rng, 16))),
            column("INET4", Form::Text, |rng| format!("x'{}'", hex(rng, 4))),
            column("INET6", Form::Text, |rng| {
                let groups = (0..8).map(|_| if rng.bool() { "0000".to_owned() } else { hex(rng, 2) });
                let usual = format!("x'{}'", groups.collect::<String>());
                extreme_or(rng, &["'::'", "'::1'", "'::1.2.3.4'", "'::ffff:1.2.3.4'", "'1::'", "'::ffff:0:0'"], usual)
            }),
            column("TEXT COMPRESSED", Form::Text, |rng| format!("REPEAT({}, {})", text(rng, "é", 9), rng.u8(..))),
            column("VARBINARY(255) COMPRESSED", Form::Bytes, |rng| {
                format!("REPEAT(x'{}', {})", hex(rng, 1), rng.u8(..))
            }),
        ]);
    } else {
        let document = move |rng: &mut Rng| format!("JSON_EXTRACT(JSON_ARRAY({}), '$[0]')", json(rng, flavor, 0));
        columns.extend([column("JSON", Form::Json, document), column("JSON", Form::Json, document)]);
    }
    if flavor == Flavor::Mysql96 {
        let vector = |rng: &mut Rng| format!("STRING_TO_VECTOR('[{}.5, {}]')", rng.i8(..), rng.u8(..));
        columns.push(column("VECTOR(3)", Form::Vector, vector));
    }
    rng.shuffle(&mut columns);
    columns
}
