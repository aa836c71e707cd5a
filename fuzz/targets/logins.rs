//! Input: what a program sends to log in at PostgreSQL or to sign for AWS, or a database's URL.

#![no_main]

#[path = "../../src/egress/ways/aws/chunks.rs"]
mod chunks;
#[path = "../../src/config/model/hosts.rs"]
mod config;
#[path = "../../src/egress/database_url.rs"]
mod database_url;
#[path = "../../src/egress/ways/postgres/messages.rs"]
mod messages;
#[path = "../../src/secret.rs"]
mod secret;
#[path = "../../src/egress/ways/aws/signature.rs"]
mod signature;
#[path = "../../src/text.rs"]
mod text;

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use chunks::{Chain, Resigner};
use database_url::DatabaseUrl;
use messages::{Opening, Startup};
use signature::{Claim, EMPTY};

fn startup(mut bytes: &[u8]) -> Option<Startup> {
    match pin!(Opening::read(&mut bytes)).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Ok(Opening::Startup(startup))) => Some(startup),
        _ => None,
    }
}

/// A URL, a date, an `Authorization` and a body, a line each. Nobody guesses a signature.
fn signed(input: &[u8]) -> Option<()> {
    let mut lines = input.splitn(4, |&byte| byte == b'\n');
    let request = hyper::Request::put(lines.next()?)
        .header("x-amz-date", lines.next()?)
        .header("authorization", lines.next()?);
    let (head, ()) = request.body(()).ok()?.into_parts();
    assert!(!signature::is_presigned_with("key", &head));
    let claim = Claim::of(&head)?;
    assert!(!claim.is_signed_with("key", &head, EMPTY));
    let mut resigner = Resigner::new(Chain::new(&claim, "a"), Chain::new(&claim, "b"), true, 99);
    resigner.push(lines.next()?);
    assert!(resigner.pop(true).is_err());
    Some(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some(first) = startup(input)
        && let Some(sent) = startup(&first.as_user("owner").unwrap())
    {
        assert_eq!((&*sent.user, sent.database), ("owner", first.database));
    }
    if let Ok(Ok(url)) = str::from_utf8(input).map(DatabaseUrl::parse) {
        let given = DatabaseUrl::parse(&url.with_password("placeholder")).unwrap();
        assert_eq!(given.password.expose(), "placeholder");
        assert_eq!(
            (given.host, given.port, given.user),
            (url.host, url.port, url.user)
        );
    }
    signed(input);
});
