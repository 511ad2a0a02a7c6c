//! How the servers' East Asian character sets differ from the web's encodings, which mostly have more characters.

use encoding_rs::{BIG5_INIT, EUC_JP_INIT, EUC_KR_INIT, GB18030_INIT, GBK_INIT, SHIFT_JIS_INIT};

use super::code_page::{
    CodePage, Layout,
    Patch::{Chars, Gap, Holes, NoPrivateUse, Run},
};

pub static BIG5: CodePage = CodePage::new(
    &BIG5_INIT,
    Layout::Big5,
    &[
        Holes(&[0xA15A, 0xA1C3, 0xA1C5, 0xA2CC, 0xA2CE]),
        Gap(0x8740..=0xA0FE),
        Gap(0xA1FE..=0xA240),
        Gap(0xA3C0..=0xA3E1),
        Gap(0xC7FD..=0xC8FE),
        Gap(0xF9DD..=0xFEFE),
        Chars(0xA145, "•"),
        Chars(0xA14E, "､"),
        Chars(0xA1C2, "‾"),
        Chars(0xA1E3, "∼"),
        Chars(0xA1F2, "♁☉"),
        Chars(0xA241, "／＼"),
        Chars(0xA244, "¥"),
        Chars(0xA246, "¢£"),
        Chars(0xC6A1, "ヾゝゞ々"),
        Run(0xC6A5..=0xC6F7, '\u{3041}'),
        Run(0xC6F8..=0xC7B0, '\u{30a1}'),
        Chars(0xC7B1, "ДЕЁ"),
        Run(0xC7B4..=0xC7BA, '\u{416}'),
        Run(0xC7BB..=0xC7CD, '\u{423}'),
        Chars(0xC7CE, "ё"),
        Run(0xC7CF..=0xC7E8, '\u{436}'),
        Run(0xC7E9..=0xC7F2, '\u{2460}'),
        Run(0xC7F3..=0xC7FC, '\u{2474}'),
    ],
);

pub static CP932: CodePage = CodePage::new(&SHIFT_JIS_INIT, Layout::Pairs, &[Holes(&[0x80])]);

pub static EUCJPMS: CodePage = CodePage::new(
    &EUC_JP_INIT,
    Layout::EucJp,
    &[
        Run(0xF5A1..=0xFEFE, '\u{e000}'),
        Chars(0x8FA2C3, "￤"),
        Chars(0x8FF3F3, "ⅰⅱⅲⅳⅴⅵⅶⅷⅸⅹⅠⅡⅢⅣⅤⅥⅦⅧⅨⅩ＇＂㈱№℡炻仼僴凬匇匤\u{fa0e}咊坙\u{fa0f}\u{fa10}增寬峵嵓\u{fa11}"),
        Chars(0x8FF4BE, "德悅愠敎昻晥\u{fa12}\u{f929}栁\u{fa13}\u{fa14}橫櫢淸淲瀨\u{fa15}\u{fa16}甁"),
        Chars(0x8FF4D1, "皂皞\u{fa17}礰\u{fa18}\u{fa19}\u{fa1a}\u{fa1b}竧\u{fa1c}\u{fa1d}綠緖\u{fa1e}"),
        Chars(0x8FF4DF, "荢\u{fa1f}薰\u{fa20}\u{fa21}蠇\u{fa22}譿賴赶\u{fa23}\u{fa24}\u{fa25}郞\u{fa26}"),
        Chars(0x8FF4EE, "鄕\u{fa27}\u{fa28}閒\u{f9dc}\u{fa29}霻靍靑\u{fa2a}\u{fa2b}\u{fa2c}馞髙魲\u{fa2d}"),
        Chars(0x8FF4FE, "黑"),
        Run(0x8FF5A1..=0x8FFEFE, '\u{e3ac}'),
    ],
);

pub static EUCKR: CodePage = CodePage::new(&EUC_KR_INIT, Layout::Pairs, &[]);

pub static GB18030: CodePage = CodePage::new(
    &GB18030_INIT,
    Layout::Gb18030,
    &[
        Holes(&[0x80]),
        Chars(0xA3A0, "\u{e5e5}"),
        Run(0xA6D9..=0xA6DF, '\u{e78d}'),
        Chars(0xA6EC, "\u{e794}\u{e795}"),
        Chars(0xA6F3, "\u{e796}"),
        Chars(0xFE59, "\u{e81e}"),
        Chars(0xFE61, "\u{e826}"),
        Chars(0xFE66, "\u{e82b}\u{e82c}"),
        Chars(0xFE6D, "\u{e832}"),
        Chars(0xFE7E, "\u{e843}"),
        Chars(0xFE90, "\u{e854}"),
        Chars(0xFEA0, "\u{e864}"),
    ],
);

pub static GB2312: CodePage = CodePage::new(
    &GBK_INIT,
    Layout::Euc,
    &[
        NoPrivateUse,
        Holes(&[0x80, 0xA2E3]),
        Gap(0x81A1..=0xA0FE),
        Gap(0xA2A1..=0xA2AA),
        Gap(0xA6D9..=0xA6F5),
        Gap(0xA8BB..=0xA8C0),
        Chars(0xA1A4, "・"),
        Chars(0xA1AA, "―"),
    ],
);

pub static GBK: CodePage = CodePage::new(
    &GBK_INIT,
    Layout::Pairs,
    &[
        NoPrivateUse,
        Holes(&[0x80, 0xA2E3, 0xA3A0, 0xA6F3, 0xA8BC, 0xA8BF]),
        Gap(0xA6D9..=0xA6DF),
        Gap(0xA6EC..=0xA6ED),
        Gap(0xA989..=0xA995),
        Gap(0xFE50..=0xFEA0),
    ],
);

pub static SJIS: CodePage = CodePage::new(
    &SHIFT_JIS_INIT,
    Layout::Pairs,
    &[
        Holes(&[0x80]),
        Gap(0x8740..=0x879C),
        Gap(0xED40..=0xFC4B),
        Chars(0x815F, "\\〜‖"),
        Chars(0x817C, "−"),
        Chars(0x8191, "¢£"),
        Chars(0x81CA, "¬"),
    ],
);

pub static UJIS: CodePage = CodePage::new(
    &EUC_JP_INIT,
    Layout::EucJp,
    &[
        Gap(0xADA1..=0xADFC),
        Chars(0xA1C0, "\\〜‖"),
        Chars(0xA1DD, "−"),
        Chars(0xA1F1, "¢£"),
        Chars(0xA2CC, "¬"),
        Run(0xF5A1..=0xFEFE, '\u{e000}'),
        Chars(0x8FA2B7, "~"),
        Run(0x8FF5A1..=0x8FFEFE, '\u{e3ac}'),
    ],
);
