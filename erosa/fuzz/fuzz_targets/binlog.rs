//! Any bytes as a binlog file, from its framing to the JSON of its rows.

#![no_main]

use cdc_format::Format;

const FORMATS: [Format; 4] = [Format::Native, Format::Debezium, Format::Canal, Format::Maxwell];

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let _ = erosa::dump_bytes(file, FORMATS[file.len() % FORMATS.len()]);
});
