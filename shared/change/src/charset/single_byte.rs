//! How the servers' single-byte character sets differ from the nearest web encoding.

use encoding_rs::{
    IBM866_INIT, ISO_8859_2_INIT, ISO_8859_7_INIT, ISO_8859_8_INIT, ISO_8859_13_INIT, KOI8_R_INIT, KOI8_U_INIT,
    MACINTOSH_INIT, WINDOWS_874_INIT, WINDOWS_1250_INIT, WINDOWS_1251_INIT, WINDOWS_1252_INIT, WINDOWS_1254_INIT,
    WINDOWS_1256_INIT, WINDOWS_1257_INIT,
};

use super::code_page::{
    CodePage,
    Patch::{self, Chars, Gap, Holes, Run},
};

/// Where Windows has punctuation.
const C1_CONTROLS: Patch = Run(0x80..=0x9F, '\u{80}');

pub static ARMSCII8: CodePage = CodePage::single_byte(
    &WINDOWS_1252_INIT,
    &[
        C1_CONTROLS,
        Chars(0xA1, "❁§։)(»«—.՝,-՟…՜՛՞ԱաԲբԳգԴդԵեԶզԷէԸըԹթԺժԻիԼլԽխԾծԿկՀհՁձՂղՃճՄմՅյՆնՇշՈոՉչՊպՋջՌռՍսՎվՏտՐ"),
        Chars(0xF1, "րՑցՒւՓփՔքՕօՖֆ’'"),
    ],
);

pub static CP1250: CodePage = CodePage::single_byte(&WINDOWS_1250_INIT, &[Holes(&[0x81, 0x83, 0x88, 0x90, 0x98])]);

pub static CP1251: CodePage = CodePage::single_byte(&WINDOWS_1251_INIT, &[Holes(&[0x98])]);

pub static CP1256: CodePage =
    CodePage::single_byte(&WINDOWS_1256_INIT, &[Holes(&[0x8A, 0x8F, 0x98, 0x9A, 0x9F, 0xAA, 0xC0, 0xFF])]);

pub static CP1257: CodePage =
    CodePage::single_byte(&WINDOWS_1257_INIT, &[Holes(&[0x81, 0x83, 0x88, 0x8A, 0x8C, 0x90, 0x98, 0x9A, 0x9C, 0x9F])]);

pub static CP850: CodePage = CodePage::single_byte(
    &WINDOWS_1252_INIT,
    &[
        Chars(0x80, "ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜø£Ø×ƒáíóúñÑªº¿®¬½¼¡«»░▒▓│┤ÁÂÀ©╣║╗╝¢¥┐"),
        Chars(0xC0, "└┴┬├─┼ãÃ╚╔╩╦╠═╬¤ðÐÊËÈıÍÎÏ┘┌█▄¦Ì▀ÓßÔÒõÕµþÞÚÛÙýÝ¯´\u{ad}±‗¾¶§÷¸°¨·¹³²■\u{a0}"),
    ],
);

pub static CP852: CodePage = CodePage::single_byte(
    &WINDOWS_1252_INIT,
    &[
        Chars(0x80, "ÇüéâäůćçłëŐőîŹÄĆÉĹĺôöĽľŚśÖÜŤťŁ×čáíóúĄąŽžĘę¬źČş«»░▒▓│┤ÁÂĚŞ╣║╗╝Żż┐"),
        Chars(0xC0, "└┴┬├─┼Ăă╚╔╩╦╠═╬¤đĐĎËďŇÍÎě┘┌█▄ŢŮ▀ÓßÔŃńňŠšŔÚŕŰýÝţ´\u{ad}˝˛ˇ˘§÷¸°¨˙űŘř■\u{a0}"),
    ],
);

pub static CP866: CodePage = CodePage::single_byte(&IBM866_INIT, &[Chars(0xFC, "ⁿ²")]);

pub static DEC8: CodePage = CodePage::single_byte(
    &WINDOWS_1254_INIT,
    &[
        Holes(&[0xA4, 0xA6, 0xB4, 0xB8, 0xBE, 0xD0, 0xDE, 0xF0]),
        Gap(0xAC..=0xAF),
        Gap(0xFE..=0xFF),
        C1_CONTROLS,
        Chars(0xA8, "¤"),
        Chars(0xD7, "Œ"),
        Chars(0xDD, "Ÿ"),
        Chars(0xF7, "œ"),
        Chars(0xFD, "ÿ"),
    ],
);

pub static GEOSTD8: CodePage = CodePage::single_byte(
    &WINDOWS_1252_INIT,
    &[
        Holes(&[0x81, 0x83, 0x88, 0x8A]),
        Gap(0x8C..=0x90),
        Gap(0x98..=0x9A),
        Gap(0x9C..=0x9F),
        Gap(0xE6..=0xFC),
        Gap(0xFE..=0xFF),
        Run(0xC0..=0xC6, '\u{10d0}'),
        Chars(0xC7, "ჱთიკლმნჲოპჟრსტჳ"),
        Run(0xD6..=0xE1, '\u{10e3}'),
        Chars(0xE2, "ჴჯჰჵ"),
        Chars(0xFD, "№"),
    ],
);

pub static GREEK: CodePage =
    CodePage::single_byte(&ISO_8859_7_INIT, &[Holes(&[0xAA]), Gap(0xA4..=0xA5), Chars(0xA1, "ʽʼ")]);

pub static HEBREW: CodePage = CodePage::single_byte(&ISO_8859_8_INIT, &[Chars(0xAF, "‾")]);

pub static HP8: CodePage = CodePage::single_byte(
    &WINDOWS_1252_INIT,
    &[
        Holes(&[0xFF]),
        C1_CONTROLS,
        Chars(0xA1, "ÀÂÈÊËÎÏ´ˋˆ¨˜ÙÛ₤¯Ýý°ÇçÑñ¡¿¤£¥§ƒ¢âêôûáéóúàèòùäëöüÅîØÆåíøæÄìÖÜÉïßÔÁÃãÐðÍÌÓÒÕõŠšÚŸÿÞ"),
        Chars(0xF1, "þ·µ¶¾—¼½ªº«■»±"),
    ],
);

pub static KEYBCS2: CodePage = CodePage::single_byte(
    &WINDOWS_1252_INIT,
    &[
        Chars(0x80, "ČüéďäĎŤčěĚĹÍľĺÄÁÉžŽôöÓůÚýÖÜŠĽÝŘťáíóúňŇŮÔšřŕŔ¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐"),
        Chars(0xC0, "└┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u{a0}"),
    ],
);

pub static KOI8R: CodePage = CodePage::single_byte(&KOI8_R_INIT, &[]);

pub static KOI8U: CodePage =
    CodePage::single_byte(&KOI8_U_INIT, &[Chars(0x95, "•"), Chars(0xAE, "╝"), Chars(0xBE, "╬")]);

pub static LATIN2: CodePage = CodePage::single_byte(&ISO_8859_2_INIT, &[]);

pub static LATIN5: CodePage = CodePage::single_byte(&WINDOWS_1254_INIT, &[C1_CONTROLS]);

pub static LATIN7: CodePage = CodePage::single_byte(&ISO_8859_13_INIT, &[]);

pub static MACCE: CodePage = CodePage::single_byte(
    &MACINTOSH_INIT,
    &[
        Chars(0x80, "ÄĀāÉĄÖÜáąČäčĆćéŹźĎíďĒēĖóėôöõúĚěü†°Ę£§•¶ß®©™ę¨≠ģĮįĪ≤≥īĶ∂∑łĻļĽľĹĺŅ"),
        Chars(0xC0, "ņŃ¬√ńŇ∆«»…\u{a0}ňŐÕőŌ–—“”‘’÷◊ōŔŕŘ‹›řŖŗŠ‚„šŚśÁŤťÍŽžŪÓÔūŮÚůŰűŲųÝýķŻŁżĢˇ"),
    ],
);

pub static MACROMAN: CodePage = CodePage::single_byte(&MACINTOSH_INIT, &[]);

pub static SWE7: CodePage = CodePage::single_byte(
    &WINDOWS_1252_INIT,
    &[Gap(0x7F..=0xFF), Chars(0x40, "É"), Chars(0x5B, "ÄÖÅÜ"), Chars(0x60, "é"), Chars(0x7B, "äöåü")],
);

pub static TIS620: CodePage = CodePage::single_byte(&WINDOWS_874_INIT, &[Holes(&[0xA0]), C1_CONTROLS]);
