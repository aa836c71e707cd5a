//! As much of the Protocol Buffers encoding as a span needs.

/// A message, built field by field.
#[derive(Default, Clone)]
pub(super) struct Proto(pub Vec<u8>);

impl Proto {
    fn varint(mut self, mut number: u64) -> Self {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
        self
    }

    pub(super) fn number(self, field: u64, number: u64) -> Self {
        self.varint(field << 3).varint(number)
    }

    pub(super) fn fixed64(self, field: u64, number: u64) -> Self {
        let mut message = self.varint(field << 3 | 1);
        message.0.extend(number.to_le_bytes());
        message
    }

    /// Also for a string, and for a message.
    pub(super) fn bytes(self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        let mut message = self
            .varint(field << 3 | 2)
            .varint(bytes.as_ref().len() as u64);
        message.0.extend(bytes.as_ref());
        message
    }

    /// A `KeyValue` whose value is a string.
    pub(super) fn attribute(self, field: u64, key: &str, value: &str) -> Self {
        self.bytes(
            field,
            Self::default()
                .bytes(1, key)
                .bytes(2, Self::default().bytes(1, value)),
        )
    }
}

impl AsRef<[u8]> for Proto {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
