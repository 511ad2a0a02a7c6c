//! Exact sums.

use num_bigint::{BigInt, Sign};

#[derive(Clone, Default)]
pub struct Decimal {
    digits: BigInt,
    scale: u32,
}

fn power(exponent: u32) -> BigInt {
    BigInt::from(10).pow(exponent)
}

impl Decimal {
    /// The text is a server's.
    pub fn parse(text: &[u8]) -> Self {
        let scale = text.iter().position(|byte| *byte == b'.').map_or(0, |point| text.len() - point - 1) as u32;
        let digits: Vec<_> = text.iter().copied().filter(|byte| *byte != b'.').collect();
        Self { digits: BigInt::parse_bytes(&digits, 10).unwrap_or_default(), scale }
    }

    pub fn add(&mut self, mut other: Self) {
        if self.scale != other.scale {
            let scale = self.scale.max(other.scale);
            (*self, other) = (self.rounded(scale), other.rounded(scale));
        }
        self.digits += other.digits;
    }

    pub fn scale(&self) -> u32 {
        self.scale
    }

    /// A half goes away from zero.
    pub fn rounded(&self, scale: u32) -> Self {
        let digits = match self.scale.checked_sub(scale) {
            None | Some(0) => &self.digits * power(scale - self.scale),
            Some(lost) => {
                (&self.digits + BigInt::from_biguint(self.digits.sign(), (power(lost) / 2_u8).into_parts().1))
                    / power(lost)
            }
        };
        Self { digits, scale }
    }

    pub fn text(&self) -> Vec<u8> {
        let digits = format!("{:0>1$}", self.digits.magnitude().to_string(), self.scale as usize + 1);
        let (whole, fraction) = digits.split_at(digits.len() - self.scale as usize);
        let (sign, point) =
            (if self.digits.sign() == Sign::Minus { "-" } else { "" }, if self.scale > 0 { "." } else { "" });
        [sign, whole, point, fraction].concat().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_keep_their_scale_and_round_away_from_zero() {
        let mut sum = Decimal::parse(b"99999999999999999999999999999999999999999.95");
        sum.add(Decimal::parse(b"0.050"));
        assert_eq!(sum.text(), b"100000000000000000000000000000000000000000.000");
        let rounded = ["-0.05", "-0.04", "0.25", "7"].map(|text| Decimal::parse(text.as_bytes()).rounded(1).text());
        assert_eq!(rounded, [&b"-0.1"[..], b"0.0", b"0.3", b"7.0"]);
    }
}
