//! Input: what a program sends on an HTTP connection. How the bytes are cut must not matter.

#![no_main]

#[path = "../../src/egress/http/message.rs"]
mod message;

use std::pin::pin;
use std::task::{Context, Waker};

use tokio::io::BufReader;

fn read(input: &[u8], step: usize) -> Vec<(String, Vec<u8>)> {
    let mut requests = Vec::new();
    let mut from = BufReader::with_capacity(step, input);
    let reading = async {
        while let Ok((head, mut framing)) = message::read_head(&mut from, 1024).await {
            let mut body = Vec::new();
            while let Some(piece) = framing.next(&mut from).await.ok()? {
                body.extend(piece);
            }
            assert!(
                head.headers
                    .values()
                    .all(|it| !it.as_bytes().contains(&b'\n'))
            );
            requests.push((format!("{head:?}"), body));
        }
        Some(())
    };
    assert!(
        pin!(reading)
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_ready()
    );
    requests
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| assert_eq!(read(input, 1), read(input, 4096)));
