//! The messages of PostgreSQL's protocol up to the login. The crate has only a client's side.

use std::io;

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt};

/// PostgreSQL's own limit for a start-up packet. No message of a login is longer.
const LONGEST: usize = 10_000;
/// PostgreSQL cuts a longer name short, and so would connect to another than was decided.
const LONGEST_NAME: usize = 63;
const CANCEL: u32 = 80_877_102;
const SSL: u32 = 80_877_103;
const GSS: u32 = 80_877_104;

pub(super) const AUTHENTICATION: u8 = b'R';
pub(super) const ERROR: u8 = b'E';
pub(super) const PASSWORD: u8 = b'p';
pub(super) const OK: u32 = 0;
pub(super) const CLEARTEXT: u32 = 3;

/// What a client says first.
#[derive(Debug, PartialEq)]
pub(super) enum Opening {
    Ssl,
    Gss,
    /// The whole packet, which holds the key of the session whose query is to end.
    Cancel(Vec<u8>),
    Startup(Startup),
}

#[derive(Debug, PartialEq)]
pub(super) struct Startup {
    pub user: String,
    pub database: String,
    others: Vec<(String, String)>,
    /// The answer to a client that asks for more than version 3.0.
    pub negotiation: Vec<u8>,
}

pub(super) fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

/// Reads not a byte more than the packet, so that nothing sent before TLS is taken to be under it.
async fn packet(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = from.read_u32().await? as usize;
    if !(4..=LONGEST).contains(&length) {
        return Err(invalid(format!(
            "a message of the login is not PostgreSQL's, or is over {LONGEST} bytes"
        )));
    }
    let mut body = vec![0; length - 4];
    from.read_exact(&mut body).await?;
    Ok(body)
}

/// A message's type and body.
pub(super) async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, Vec<u8>)> {
    Ok((from.read_u8().await?, packet(from).await?))
}

pub(super) fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind], &(body.len() as u32 + 4).to_be_bytes()[..], body].concat()
}

/// A fatal error, with the code for a refused authorization.
pub(super) fn error(text: &str) -> Vec<u8> {
    let text = text.replace('\0', " ");
    let fields = format!("SFATAL\0VFATAL\0C28000\0M{text}\0\0");
    message(ERROR, fields.as_bytes())
}

impl Opening {
    pub(super) async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let body = packet(from).await?;
        let first = body.split_first_chunk();
        match first.map(|(code, rest)| (u32::from_be_bytes(*code), rest)) {
            Some((SSL, [])) => Ok(Self::Ssl),
            Some((GSS, [])) => Ok(Self::Gss),
            Some((CANCEL, _)) => Ok(Self::Cancel(message(0, &body).split_off(1))),
            Some((version, rest)) if version >> 16 == 3 => {
                Startup::parse(version as u16, rest).map(Self::Startup)
            }
            _ => Err(invalid("it does not speak version 3 of the protocol")),
        }
    }
}

impl Startup {
    fn parse(minor_version: u16, body: &[u8]) -> io::Result<Self> {
        let malformed = || invalid("its start-up message is malformed, or repeats a parameter");
        let text = str::from_utf8(body).map_err(|_| malformed())?;
        let words = text.strip_suffix("\0\0").ok_or_else(malformed)?.split('\0');
        let words = Vec::from_iter(words);
        let (pairs, []) = words.as_chunks::<2>() else {
            return Err(malformed());
        };
        let (mut user, mut database) = (None, None);
        let (mut others, mut extensions) = (Vec::new(), Vec::new());
        for &[name, value] in pairs {
            match name {
                "user" if user.is_none() => user = Some(value),
                "database" if database.is_none() => database = Some(value),
                "" | "user" | "database" => return Err(malformed()),
                _ if name.starts_with("_pq_.") => extensions.push([name, "\0"].concat()),
                _ => others.push((name.into(), value.into())),
            }
        }
        let user = user.filter(|name| !name.is_empty()).ok_or_else(malformed)?;
        let database = database.filter(|name| !name.is_empty()).unwrap_or(user);
        if database.len() > LONGEST_NAME {
            return Err(invalid(format!(
                "the database's name is over {LONGEST_NAME} bytes"
            )));
        }
        let mut negotiation = Vec::new();
        if minor_version > 0 || !extensions.is_empty() {
            let numbers = [3 << 16, extensions.len() as u32].map(u32::to_be_bytes);
            let body = [numbers.as_flattened(), extensions.concat().as_bytes()].concat();
            negotiation = message(b'v', &body);
        }
        Ok(Self {
            user: user.into(),
            database: database.into(),
            others,
            negotiation,
        })
    }

    /// A physical replication connection reads every database, whichever it names.
    pub(super) fn replicates(&self) -> bool {
        self.others.iter().any(|(name, _)| name == "replication")
    }

    /// The message for the database, written anew so that it can read nothing else into it.
    pub(super) fn as_user(&self, user: &str) -> io::Result<BytesMut> {
        let others = self.others.iter().map(|(name, value)| (&**name, &**value));
        let own = [("user", user), ("database", &self.database)];
        let mut bytes = BytesMut::new();
        frontend::startup_message(own.into_iter().chain(others), &mut bytes)?;
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[tokio::test]
    async fn a_packet_has_a_limit() {
        let error = Opening::read(&mut &b"\0\0\x27\x11"[..]).await.unwrap_err();
        assert!(error.to_string().contains("over 10000 bytes"));
    }

    /// The database would take the empty name for that of the owner's user.
    #[test]
    fn a_start_up_without_a_user_names_no_database() {
        assert!(Startup::parse(0, b"user\0\0\0").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(22), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn the_database_reads_the_names_that_were_decided(
            words in vec("user|user|database|_pq_.x|a|b|", 0..8),
        ) {
            let body = format!("user\0me\0{}\0", String::from_iter(words.iter().map(|it| format!("{it}\0"))));
            if let Ok(startup) = Startup::parse(0, body.as_bytes()) {
                let sent = startup.as_user("owner").unwrap();
                let read = Startup::parse(0, &sent[8..]).unwrap();
                prop_assert_eq!(read.user, "owner");
                prop_assert_eq!(read.database, startup.database);
                prop_assert_eq!(read.others, startup.others);
            }
        }
    }
}
