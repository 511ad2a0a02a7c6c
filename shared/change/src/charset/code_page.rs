//! A character set that is decoded by a table. The table is made on first use, from a web encoding and patches.
//!
//! A code is a character's bytes as a big-endian number.

use std::{ops::RangeInclusive, sync::OnceLock};

use encoding_rs::{DecoderResult, Encoding};

/// Opens a three-byte code in EUC-JP.
const SINGLE_SHIFT_3: u8 = 0x8F;
const SLOTS: usize = 1 << 16;
const NO_CHARACTER: u32 = u32::MAX;
const EUC_BYTES: RangeInclusive<u8> = 0xA1..=0xFE;

/// Which codes exist beside the single bytes.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    SingleByte,
    /// Any pair that the web encoding accepts.
    Pairs,
    Big5,
    Euc,
    /// As `Euc`, and three-byte codes.
    EucJp,
    /// As `Pairs`, and four-byte codes. Those are too many for a table, and need no patches.
    Gb18030,
}

impl Layout {
    fn allows_trail(self, byte: u8) -> bool {
        match self {
            Self::SingleByte => false,
            Self::Pairs | Self::Gb18030 => byte >= 0x40,
            Self::Big5 => matches!(byte, 0x40..=0x7E) || EUC_BYTES.contains(&byte),
            Self::Euc | Self::EucJp => EUC_BYTES.contains(&byte),
        }
    }

    /// In rising order.
    fn codes(self) -> Vec<u32> {
        let pairs = |leads: RangeInclusive<u32>| {
            let trails = (0..=u8::MAX).filter(move |&byte| self.allows_trail(byte));
            leads.flat_map(move |lead| trails.clone().map(move |trail| lead << 8 | u32::from(trail)))
        };
        let mut codes: Vec<_> = (0..=0xFF).chain(pairs(0x81..=0xFE)).collect();
        if self == Self::EucJp {
            codes.extend(pairs(0x8FA1..=0x8FFE));
        }
        codes
    }
}

/// Where the server departs from the web encoding. Codes that the layout lacks are passed over.
pub enum Patch {
    /// These codes have no character.
    Holes(&'static [u32]),
    /// Nor have these.
    Gap(RangeInclusive<u32>),
    /// Nor have those that the web encoding maps to the private use area.
    NoPrivateUse,
    /// The characters of the codes from this one on.
    Chars(u32, &'static str),
    /// These codes have consecutive characters, from this one on.
    Run(RangeInclusive<u32>, char),
}

pub struct CodePage {
    base: &'static Encoding,
    layout: Layout,
    patches: &'static [Patch],
    /// Each character in UTF-8, as a little-endian number.
    table: OnceLock<Box<[u32; SLOTS]>>,
}

/// Pairs have their top bit set, which leaves room below them for the three-byte codes.
#[inline]
fn slot(code: u32) -> usize {
    (if code > 0xFFFF { code & 0x7FFF } else { code }) as usize
}

impl CodePage {
    pub const fn new(base: &'static Encoding, layout: Layout, patches: &'static [Patch]) -> Self {
        Self { base, layout, patches, table: OnceLock::new() }
    }

    pub const fn single_byte(base: &'static Encoding, patches: &'static [Patch]) -> Self {
        Self::new(base, Layout::SingleByte, patches)
    }

    /// Appends the text in UTF-8. False, with nothing appended, if a code has no character.
    pub fn append(&self, mut bytes: &[u8], out: &mut Vec<u8>) -> bool {
        let (table, start) = (self.table.get_or_init(|| self.build_table()), out.len());
        let look_up = |code: [u8; 4]| table[slot(u32::from_be_bytes(code))];
        // Each character is written as four bytes, and the next one overwrites those that it does not need.
        out.resize(start + 3 * bytes.len() + 1, 0);
        let (room, mut written) = (&mut out[start..], 0);
        while let Some(&lead) = bytes.first() {
            let (utf8, length) = match (look_up([0, 0, 0, lead]), bytes) {
                (NO_CHARACTER, &[SINGLE_SHIFT_3, second @ 0xA1..=0xFE, third, ..]) if self.layout == Layout::EucJp => {
                    (look_up([0, lead, second, third]), 3)
                }
                (NO_CHARACTER, &[0x80..=0xFF, trail @ 0x40..=0xFF, ..]) => (look_up([0, 0, lead, trail]), 2),
                (NO_CHARACTER, &[_, b'0'..=b'9', _, _, ..]) if self.layout == Layout::Gb18030 => {
                    (packed(self.base_character(&bytes[..4])), 4)
                }
                (utf8, _) => (utf8, 1),
            };
            if utf8 == NO_CHARACTER {
                out.truncate(start);
                return false;
            }
            room[written..written + 4].copy_from_slice(&utf8.to_le_bytes());
            written += 1 + (utf8 | 1).ilog2() as usize / 8;
            bytes = &bytes[length..];
        }
        out.truncate(start + written);
        true
    }

    /// What the web encoding makes of the bytes, if that is one character.
    fn base_character(&self, bytes: &[u8]) -> Option<char> {
        let mut units = [0; 4];
        let mut decoder = self.base.new_decoder_without_bom_handling();
        let (result, _, written) = decoder.decode_to_utf16_without_replacement(bytes, &mut units, true);
        let mut characters = char::decode_utf16(units[..written].iter().copied());
        characters.next()?.ok().filter(|_| result == DecoderResult::InputEmpty && characters.next().is_none())
    }

    fn build_table(&self) -> Box<[u32; SLOTS]> {
        let codes = self.layout.codes();
        let mut table = vec![None; SLOTS];
        for &code in &codes {
            table[slot(code)] = self.base_character(&code.to_be_bytes()[(code | 1).leading_zeros() as usize / 8..]);
        }
        let slots = |range: RangeInclusive<u32>| {
            let start = codes.partition_point(|code| code < range.start());
            codes[start..].iter().copied().take_while(move |code| code <= range.end()).map(slot)
        };
        for patch in self.patches {
            match patch {
                Patch::Holes(holes) => holes.iter().for_each(|&code| table[slot(code)] = None),
                Patch::Gap(range) => slots(range.clone()).for_each(|slot| table[slot] = None),
                Patch::NoPrivateUse => {
                    table
                        .iter_mut()
                        .filter(|entry| matches!(entry, Some('\u{e000}'..='\u{f8ff}')))
                        .for_each(|entry| *entry = None);
                }
                Patch::Chars(first, characters) => {
                    slots(*first..=u32::MAX).zip(characters.chars()).for_each(|(slot, new)| table[slot] = Some(new));
                }
                Patch::Run(range, first) => {
                    slots(range.clone()).zip(*first..).for_each(|(slot, new)| table[slot] = Some(new));
                }
            }
        }
        Vec::from_iter(table.into_iter().map(packed)).try_into().expect("it has every slot")
    }
}

fn packed(character: Option<char>) -> u32 {
    character.map_or(NO_CHARACTER, |character| {
        let mut utf8 = [0; 4];
        character.encode_utf8(&mut utf8);
        u32::from_le_bytes(utf8)
    })
}
