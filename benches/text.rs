//! The texts that the server returns and the client expects.

/// What fills a large result.
#[derive(Clone, Copy, Default, PartialEq, serde::Deserialize, serde::Serialize)]
pub struct Filler {
    pub bytes: usize,
    /// Like source code or JSON in a string: about one character in three needs an escape.
    pub escapes: bool,
}

impl Filler {
    pub fn text(self) -> String {
        let unit = if self.escapes {
            "{\n\t\"path\": \"C:\\src\\a.rs\",\n\t\"line\": \"x = 1;\"\n}\n"
        } else {
            "The quick brown fox jumps over the lazy dog, 0123456789 times. "
        };
        let mut text = unit.repeat(self.bytes / unit.len() + 1);
        text.truncate(self.bytes);
        text
    }
}
