//! Bytes as hexadecimal digits in lower case.

fn digits(bytes: &[u8]) -> impl Iterator<Item = u8> {
    bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|digit| b"0123456789abcdef"[usize::from(digit)])
}

pub fn hex(bytes: &[u8]) -> String {
    digits(bytes).map(char::from).collect()
}

pub fn write_hex(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend(digits(bytes));
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_byte_has_two_digits() {
        assert_eq!(super::hex(&[0, 0x0A, 0xF1]), "000af1");
    }
}
