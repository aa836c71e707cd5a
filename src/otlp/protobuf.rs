//! As much of the Protocol Buffers encoding as a span and a collector's answer need.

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

/// What a collector that answered 200 says of the spans that it did not take.
#[derive(Debug, Default, PartialEq)]
pub(super) struct PartialSuccess {
    pub rejected: u64,
    pub message: String,
}

impl PartialSuccess {
    /// Reads an `ExportTraceServiceResponse`.
    pub(super) fn of(response: &[u8]) -> Self {
        let mut found = Self::default();
        let inner = fields(response).filter_map(|field| match field {
            (1, Field::Bytes(inner)) => Some(inner),
            _ => None,
        });
        for field in inner.flat_map(fields) {
            match field {
                (1, Field::Number(rejected)) => found.rejected = rejected,
                (2, Field::Bytes(text)) => found.message = String::from_utf8_lossy(text).into(),
                _ => {}
            }
        }
        found
    }
}

enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Fixed,
}

/// A message's fields by their numbers, up to the first that is malformed.
fn fields(mut rest: &[u8]) -> impl Iterator<Item = (u64, Field<'_>)> {
    std::iter::from_fn(move || {
        let tag = take_varint(&mut rest)?;
        let field = match tag & 7 {
            0 => Field::Number(take_varint(&mut rest)?),
            1 => rest.split_off(..8).map(|_| Field::Fixed)?,
            2 => {
                let length = usize::try_from(take_varint(&mut rest)?).ok()?;
                Field::Bytes(rest.split_off(..length)?)
            }
            5 => rest.split_off(..4).map(|_| Field::Fixed)?,
            _ => return None,
        };
        Some((tag >> 3, field))
    })
}

fn take_varint(rest: &mut &[u8]) -> Option<u64> {
    let last = rest.iter().take(10).position(|byte| *byte < 0x80)?;
    let groups = rest.split_off(..=last)?.iter().rev();
    Some(groups.fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_answer_is_read_past_unknown_fields_and_before_any_noise(
            rejected: u64, message: String, noise: Vec<u8>,
        ) {
            let inner = Proto::default().fixed64(9, 1).number(1, rejected).bytes(2, &message);
            let response = Proto::default().number(7, 300).bytes(1, inner).0;
            let noisy = [&response[..], &[0x07], &noise].concat();
            prop_assert_eq!(PartialSuccess::of(&noisy), PartialSuccess { rejected, message });
            prop_assert!(fields(&noise).count() <= noise.len());
        }
    }
}
