//! Logs in at the database, as its client.

use std::io;

use bytes::BytesMut;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use postgres_protocol::message::frontend;
use tokio::io::AsyncWriteExt;
use zeroize::Zeroizing;

use super::messages::{self, AUTHENTICATION, CLEARTEXT, ERROR, OK, PASSWORD, Startup, invalid};
use super::tls::Link;
use crate::config::Host;
use crate::egress::database_url::{Security, SslMode};
use crate::net::Stream;

const MD5: u32 = 5;
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;

enum Stage {
    Unasked,
    Scram(Box<ScramSha256>),
    Answered,
}

#[derive(Clone, Copy)]
pub(super) enum Password<'a> {
    Known(&'a [u8]),
    /// The program is asked for its own, if the database wants one.
    Unasked,
}

/// In the clear, which every client can do. It does not leave this machine.
pub(super) async fn ask_for_password(client: &mut Stream) -> io::Result<Zeroizing<Vec<u8>>> {
    let request = messages::message(AUTHENTICATION, &CLEARTEXT.to_be_bytes());
    client.write_all(&request).await?;
    client.flush().await?;
    let (kind, mut body) = messages::read(client).await?;
    match (kind, body.pop()) {
        (PASSWORD, Some(0)) => Ok(body.into()),
        _ => Err(invalid("the program sent no password")),
    }
}

impl Password<'_> {
    async fn get(self, client: &mut Stream) -> io::Result<Zeroizing<Vec<u8>>> {
        match self {
            Self::Known(password) => Ok(password.to_vec().into()),
            Self::Unasked => ask_for_password(client).await,
        }
    }
}

/// Returns the database's last word, for the program: that the login is done, or its error.
pub(super) async fn log_in(
    link: &mut Link,
    host: &Host,
    security: &Security,
    startup: &Startup,
    user: &str,
    password: Password<'_>,
    client: &mut Stream,
) -> io::Result<Vec<u8>> {
    let mut answer = startup.as_user(user)?;
    let mut stage = Stage::Unasked;
    // While a database on this machine is down, the program itself could listen in its place.
    let is_local = host.is_localhost() || matches!(host, Host::Address(it) if it.is_loopback());
    let (for_cleartext, mode_name) = match is_local {
        true => (SslMode::VerifyCa, "verify-ca"),
        false => (SslMode::Require, "require"),
    };
    loop {
        link.stream.write_all(&answer).await?;
        link.stream.flush().await?;
        answer = BytesMut::new();
        let (kind, body) = messages::read(&mut link.stream).await?;
        let (code, data) = match (kind, body.split_first_chunk()) {
            (ERROR, _) => return Ok(messages::message(kind, &body)),
            (AUTHENTICATION, Some((code, data))) => (u32::from_be_bytes(*code), data),
            _ => return Err(invalid("it does not speak PostgreSQL's protocol")),
        };
        stage = match (stage, code) {
            (Stage::Unasked, SASL) => {
                let (mechanism, binding) = mechanism(security, link.end_point.as_ref(), data)?;
                let scram = ScramSha256::new(&password.get(client).await?, binding);
                frontend::sasl_initial_response(mechanism, scram.message(), &mut answer)?;
                Stage::Scram(scram.into())
            }
            (Stage::Unasked, _) if security.needs_channel_binding => {
                return Err(no_channel_binding());
            }
            (Stage::Unasked | Stage::Answered, OK) => return Ok(messages::message(kind, &body)),
            (Stage::Unasked, MD5) => {
                let salt = data.try_into().map_err(io::Error::other)?;
                let hash = md5_hash(user.as_bytes(), &password.get(client).await?, salt);
                frontend::password_message(hash.as_bytes(), &mut answer)?;
                Stage::Answered
            }
            (Stage::Unasked, CLEARTEXT) if security.mode >= for_cleartext => {
                frontend::password_message(&password.get(client).await?, &mut answer)?;
                Stage::Answered
            }
            (Stage::Unasked, CLEARTEXT) => {
                return Err(invalid(format!(
                    "it asks for the password in the clear, which needs sslmode={mode_name} or more"
                )));
            }
            (Stage::Unasked, _) => {
                return Err(invalid("it asks for another method than SCRAM or MD5"));
            }
            (Stage::Scram(mut scram), SASL_CONTINUE) => {
                // The key derivation takes as long as the database likes, and one thread runs all calls.
                let data = data.to_vec();
                let update = move || scram.update(&data).map(|()| scram);
                let scram = tokio::task::spawn_blocking(update).await??;
                frontend::sasl_response(scram.message(), &mut answer)?;
                Stage::Scram(scram)
            }
            (Stage::Scram(mut scram), SASL_FINAL) => {
                scram.finish(data)?;
                Stage::Answered
            }
            _ => return Err(invalid("it breaks the order of the login")),
        };
    }
}

fn mechanism(
    security: &Security,
    end_point: Option<&Vec<u8>>,
    offered: &[u8],
) -> io::Result<(&'static str, ChannelBinding)> {
    let offers = |name: &str| {
        offered
            .split(|&byte| byte == 0)
            .any(|it| it == name.as_bytes())
    };
    match end_point {
        Some(hash) if offers(SCRAM_SHA_256_PLUS) => Ok((
            SCRAM_SHA_256_PLUS,
            ChannelBinding::tls_server_end_point(hash.clone()),
        )),
        _ if security.needs_channel_binding => Err(no_channel_binding()),
        _ => Ok((SCRAM_SHA_256, ChannelBinding::unsupported())),
    }
}

fn no_channel_binding() -> io::Error {
    invalid("the URL has channel_binding=require, and the database offers no channel binding")
}
